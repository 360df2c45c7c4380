//! The names that columns go by.

use std::borrow::Cow;

use crate::names::narrowed;

/// What Raven, other tools and people call the columns, beside DESED's own names.
fn other_names(name: &str) -> &'static [&'static str] {
    match name {
        "filename" => &["file", "fname", "audio filename", "audio file", "sound file", "recording"],
        "onset" => &["start", "start time", "begin", "begin time"],
        "offset" => &["end", "end time", "stop"],
        "event_label" => {
            &["label", "class", "event", "annotation", "species", "species code", "common name", "call type"]
        }
        "event_labels" => &["labels", "tags"],
        _ => &[],
    }
}

/// The columns called `name` or, if there are none, those called something that means the same.
pub(crate) fn matching(header: &[Cow<str>], name: &str) -> Vec<usize> {
    let called = |names: &[&str]| {
        Vec::from_iter((0..header.len()).filter(|&at| names.iter().any(|name| is_named(&header[at], name))))
    };
    Some(called(&[name])).filter(|columns| !columns.is_empty()).unwrap_or_else(|| called(other_names(name)))
}

/// Whether a header cell spells `name`, whatever its letter case, width and word breaks, with or without "(s)".
pub(crate) fn is_named(cell: &str, name: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        let text = text.strip_suffix("(s)").or(text.strip_suffix("(S)")).unwrap_or(text);
        let letters = text.chars().filter(|&letter| !letter.is_whitespace() && !"_-#".contains(letter));
        letters.map(|letter| letter.to_ascii_lowercase())
    }
    letters(&narrowed(cell)).eq(letters(name))
}
