//! When two spellings mean the same clip or class.

use std::borrow::Cow;

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use crate::MAX_CLASSES;
use crate::error::{Error, Result, quoted};
use crate::row::Row;

const AUDIO_EXTENSIONS: [&str; 12] =
    ["wav", "flac", "ogg", "oga", "opus", "mp3", "m4a", "aac", "aif", "aiff", "mp4", "webm"];

/// What identifies a clip across tables: its name without an audio extension, with accents composed.
///
/// ```
/// assert_eq!(sedcoord_tables::clip_id("Yx_30.000_40.000.WAV"), "Yx_30.000_40.000");
/// assert_eq!(sedcoord_tables::clip_id("Yx_30.000_40.000"), "Yx_30.000_40.000");
/// ```
pub fn clip_id(filename: &str) -> Cow<'_, str> {
    composed(match filename.rsplit_once('.') {
        Some((stem, extension))
            if AUDIO_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) =>
        {
            stem
        }
        _ => filename,
    })
}

/// What identifies a class across tables: its label without regard to letter case, letter width or a final
/// full stop.
pub fn label_key(label: &str) -> String {
    narrowed(label).trim_end_matches('.').to_lowercase()
}

/// With the usual letters, digits and brackets in place of the wide ones of East Asian keyboards.
pub(crate) fn narrowed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfkc().collect::<String>().into() }
}

/// macOS stores an accent as a separate character; other systems do not.
pub(crate) fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfc().collect::<String>().into() }
}

/// Numbers a table's labels as they appear.
#[derive(Default)]
pub(crate) struct Labels {
    names: Vec<String>,
    by_spelling: HashMap<String, usize>,
    by_key: HashMap<String, usize>,
    /// Each further spelling of a label, with the error for a reader that does not take them as one.
    pub respellings: Vec<(String, Error)>,
}

impl Labels {
    /// The number of `label`, which `row` holds. Its other spellings get the same one.
    pub fn number(&mut self, label: &str, row: &Row) -> Result<usize> {
        if let Some(&number) = self.by_spelling.get(label) {
            return Ok(number);
        }
        if label.contains(char::is_control) {
            return Err(row.error(format!("the label {} holds a control character", quoted(label))));
        }
        let name = composed(label);
        let number = *self.by_key.entry(label_key(label)).or_insert(self.names.len());
        match self.names.get(number) {
            Some(known) if *known == name => {}
            Some(known) => {
                let (new, known) = (quoted(&name), quoted(known));
                let cause = format!("the labels {new} and {known} look like one class; spell it one way");
                self.respellings.push((name.into_owned(), row.error(cause)));
            }
            None if number == MAX_CLASSES => {
                return Err(row.error(format!("there are over {MAX_CLASSES} labels")));
            }
            None => self.names.push(name.into_owned()),
        }
        self.by_spelling.insert(label.to_owned(), number);
        Ok(number)
    }

    /// The labels in sorted order, with the `numbers` given out so far changed to match.
    pub fn into_sorted<'a>(self, numbers: impl Iterator<Item = &'a mut usize>) -> Vec<String> {
        let mut sorted = self.names.clone();
        sorted.sort_unstable();
        let places: Vec<usize> =
            self.names.iter().map(|name| sorted.partition_point(|other| other < name)).collect();
        numbers.for_each(|number| *number = places[*number]);
        sorted
    }
}

/// Gathers the rows of each clip, in the order in which clips first appear.
pub(crate) struct Grouped<T> {
    pub clips: Vec<T>,
    by_name: HashMap<String, usize>,
    /// The previous row's name and clip. A clip's rows nearly always follow each other.
    latest: (String, usize),
}

impl<T> Grouped<T> {
    pub fn new() -> Self {
        Self { clips: Vec::new(), by_name: HashMap::default(), latest: (String::new(), usize::MAX) }
    }

    /// The clip that the row names in `column`, made by `start` from its name if it is new.
    pub fn clip(&mut self, row: &Row, column: usize, start: impl FnOnce(String) -> T) -> Result<&mut T> {
        if self.clips.is_empty() || self.latest.0 != row.text(column) {
            row.filename(column)?;
        }
        Ok(self.named(row.text(column), start))
    }

    /// The clip of that name, made by `start` if it is new.
    pub fn named(&mut self, name: &str, start: impl FnOnce(String) -> T) -> &mut T {
        if self.clips.is_empty() || self.latest.0 != name {
            name.clone_into(&mut self.latest.0);
            self.latest.1 = *self.by_name.entry(composed(name).into_owned()).or_insert(self.clips.len());
            if self.latest.1 == self.clips.len() {
                self.clips.push(start(name.to_owned()));
            }
        }
        &mut self.clips[self.latest.1]
    }
}
