//! When two spellings mean the same clip or class.

use std::borrow::Cow;

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use crate::MAX_CLASSES;
use crate::error::{Result, quoted};
use crate::table::Row;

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
    label.nfkc().collect::<String>().trim_end_matches('.').to_lowercase()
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
}

impl Labels {
    /// The number of `label`, which is the text of `column` or a part of it.
    pub fn number(&mut self, label: &str, row: &Row, column: usize) -> Result<usize> {
        if let Some(&number) = self.by_spelling.get(label) {
            return Ok(number);
        }
        row.name(column)?;
        let name = composed(label);
        let number = *self.by_key.entry(label_key(label)).or_insert(self.names.len());
        match self.names.get(number) {
            Some(known) if *known == name => {}
            Some(known) => {
                let (name, known) = (quoted(&name), quoted(known));
                return Err(
                    row.error(format!("the labels {name} and {known} look like one class; spell it one way"))
                );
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
            let name = row.filename(column)?;
            name.clone_into(&mut self.latest.0);
            self.latest.1 = *self.by_name.entry(composed(name).into_owned()).or_insert(self.clips.len());
            if self.latest.1 == self.clips.len() {
                self.clips.push(start(name.to_owned()));
            }
        }
        Ok(&mut self.clips[self.latest.1])
    }
}
