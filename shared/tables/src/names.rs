//! When two spellings mean the same clip or class.

use std::borrow::Cow;
use std::path::Path;

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use crate::MAX_CLASSES;
use crate::error::{Error, Result, quoted};
use crate::row::Row;

/// The endings, in lower case, of audio files.
pub const AUDIO_EXTENSIONS: [&str; 39] = [
    "wav", "flac", "ogg", "oga", "opus", "mp3", "m4a", "aac", "aif", "aiff", "mp4", "webm", "wave", "bwf",
    "rf64", "w64", "mp2", "m4b", "aifc", "caf", "mov", "mka", "mkv", "wma", "wv", "au", "amr", "3gp", "spx",
    "ac3", "ape", "tta", "wac", "w4v", "sph", "snd", "weba", "mpga", "3ga",
];

/// What identifies a clip across tables: its name without an audio extension, with accents composed.
///
/// ```
/// assert_eq!(sedcoord_tables::clip_id("Yx_30.000_40.000.WAV"), "Yx_30.000_40.000");
/// assert_eq!(sedcoord_tables::clip_id("Yx_30.000_40.000"), "Yx_30.000_40.000");
/// ```
pub fn clip_id(filename: &str) -> Cow<'_, str> {
    composed(without_audio_extension(filename).unwrap_or(filename))
}

/// The rest of `filename`, if it has an audio extension.
pub(crate) fn without_audio_extension(filename: &str) -> Option<&str> {
    let (stem, extension) = filename.rsplit_once('.')?;
    AUDIO_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)).then_some(stem)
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
    /// The number of `label`, which `path` holds on `line`. Its other spellings get the same one.
    pub fn number(&mut self, label: &str, path: &Path, line: usize) -> Result<usize> {
        if let Some(&number) = self.by_spelling.get(label) {
            return Ok(number);
        }
        let error = |cause: String| Error::at_line(path, line, cause);
        if label.contains(char::is_control) {
            return Err(error(format!("the label {} holds a control character", quoted(label))));
        }
        let name = composed(label);
        let number = *self.by_key.entry(label_key(label)).or_insert(self.names.len());
        match self.names.get(number) {
            Some(known) if *known == name => {}
            Some(known) => {
                let (new, known) = (quoted(&name), quoted(known));
                let cause = format!("the labels {new} and {known} look like one class; spell it one way");
                self.respellings.push((name.into_owned(), error(cause)));
            }
            None if number == MAX_CLASSES => {
                return Err(error(format!("there are over {MAX_CLASSES} labels")));
            }
            None => self.names.push(name.into_owned()),
        }
        self.by_spelling.insert(label.to_owned(), number);
        Ok(number)
    }

    /// Adds the labels of the file at `path`, and returns the number that each has here.
    pub fn absorb(&mut self, spellings: Spellings, path: &Path) -> Result<Vec<usize>> {
        let mut spellings = Vec::from_iter(spellings.0);
        spellings.sort_unstable_by_key(|(_, first)| first.number);
        spellings.iter().map(|(label, first)| self.number(label, path, first.line)).collect()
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

/// Numbers one file's labels as they are spelt, so that files can be read in parallel. [`Labels`] checks them later.
#[derive(Default)]
pub(crate) struct Spellings(HashMap<String, FirstUse>);

struct FirstUse {
    number: usize,
    line: usize,
}

impl Spellings {
    /// The number of `label`, which is on `line`.
    #[inline]
    pub fn number(&mut self, label: &str, line: usize) -> usize {
        if let Some(first) = self.0.get(label) {
            return first.number;
        }
        let number = self.0.len();
        self.0.insert(label.to_owned(), FirstUse { number, line });
        number
    }
}

/// Gathers the rows of each clip, in the order in which clips first appear.
pub(crate) struct Grouped<'a, T> {
    pub clips: Vec<T>,
    by_name: HashMap<Cow<'a, str>, usize>,
    /// The previous row's name and clip. A clip's rows nearly always follow each other.
    latest: Option<(Cow<'a, str>, usize)>,
}

impl<'a, T> Grouped<'a, T> {
    /// One with room for about so many `clips`.
    pub fn with_capacity(clips: usize) -> Self {
        let by_name = HashMap::with_capacity_and_hasher(clips, Default::default());
        Self { clips: Vec::with_capacity(clips), by_name, latest: None }
    }

    /// The clip that the row names in `column`, made by `start` from its name if it is new.
    pub fn clip(
        &mut self,
        row: &Row<'_, 'a>,
        column: usize,
        start: impl FnOnce(String) -> T,
    ) -> Result<&mut T> {
        let index = self.position(row, column, start)?;
        Ok(&mut self.clips[index])
    }

    /// The position of that clip.
    #[inline]
    pub fn position(
        &mut self,
        row: &Row<'_, 'a>,
        column: usize,
        start: impl FnOnce(String) -> T,
    ) -> Result<usize> {
        Ok(match &self.latest {
            Some((name, index)) if name == row.text(column) => *index,
            _ => {
                let name = row.filename(column)?;
                let key = if name.is_ascii() { row.cell(column) } else { composed(name).into_owned().into() };
                let index = *self.by_name.entry(key).or_insert(self.clips.len());
                if index == self.clips.len() {
                    self.clips.push(start(name.to_owned()));
                }
                self.latest = Some((row.cell(column), index));
                index
            }
        })
    }
}
