//! Folders of files: one for each clip, or one for each threshold.

use std::ffi::OsStr;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Result};

/// The endings, in lower case, of the files in a folder that may hold annotations.
pub const ANNOTATION_EXTENSIONS: [&str; 4] = ["txt", "tsv", "csv", "ann"];

/// The files with one of these endings in and below `folder`, relative to it and sorted. Hidden files, such as
/// the `._name.wav` that macOS adds to archives, are left out. Links are followed, and a broken one is listed.
pub fn files_below(folder: &Path, extensions: &[&str]) -> Result<Vec<String>> {
    let is_known = |ending: &OsStr| extensions.iter().any(|known| ending.eq_ignore_ascii_case(known));
    files_where(folder, |path| path.extension().is_some_and(is_known))
}

/// Like [`files_below`], for the files whose whole paths `keep` accepts.
pub fn files_where(folder: &Path, keep: impl Fn(&Path) -> bool) -> Result<Vec<String>> {
    let unreadable =
        |cause: &dyn std::error::Error| Error::in_file(folder, format!("cannot read the folder: {cause}"));
    folder.read_dir().map_err(|cause| unreadable(&cause))?;
    let is_visible = |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut names = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).follow_links(true).into_iter().filter_entry(is_visible) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Ok(_) => continue,
            // What a link back to a parent holds is listed already.
            Err(error) if error.loop_ancestor().is_some() => continue,
            Err(error) => match error.path() {
                Some(link) if link.is_symlink() && !link.exists() => link.to_owned(),
                _ => return Err(unreadable(&error)),
            },
        };
        if keep(&path) {
            let name = path.strip_prefix(folder).unwrap_or(&path).to_str();
            let odd_name =
                || Error::in_file(folder, format!("the name of {path:?} is not printable UTF-8; rename it"));
            names.push(name.filter(|name| !name.contains(char::is_control)).ok_or_else(odd_name)?.to_owned());
        }
    }
    names.retain(|name| !name.starts_with('.'));
    names.sort_unstable();
    Ok(names)
}

/// The name of the recording that a file of annotations or detections is named after.
///
/// ```
/// # use sedcoord_tables::recording_of;
/// let is_recording = |name: &str| name == "owl";
/// for file in ["owl.txt", "owl.Table.1.selections.txt", "owl_labels.txt", "owl.BirdNET.results.csv"] {
///     assert_eq!(recording_of(file, &is_recording), "owl");
/// }
/// assert_eq!(recording_of("owl.2.txt", &is_recording), "owl.2");
/// ```
pub fn recording_of<'a>(file: &'a str, is_recording: &dyn Fn(&str) -> bool) -> &'a str {
    let mut stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    if let Some(rest) = without_suffix(stem, ".selections") {
        let unnumbered = rest.trim_end_matches(|letter: char| letter.is_ascii_digit());
        stem = without_suffix(unnumbered, ".table.").unwrap_or(rest);
    }
    std::iter::successors(Some(stem), |name| without_last_word(name))
        .find(|name| is_recording(name))
        .unwrap_or(stem)
}

/// `name` without a last word that says what kind of file it is. After a full stop that is any word; one with a digit
/// may instead tell this recording from another.
fn without_last_word(name: &str) -> Option<&str> {
    const KINDS: [&str; 9] = [
        "labels",
        "label",
        "annotations",
        "annotation",
        "audacity",
        "raven",
        "events",
        "detections",
        "predictions",
    ];
    let of_kind =
        KINDS.iter().find_map(|word| without_suffix(name, word)?.strip_suffix(['.', '_', '-', ' ']));
    let is_word = |word: &str| !word.contains(|letter: char| letter.is_numeric() || letter == '/');
    of_kind.or_else(|| name.rsplit_once('.').filter(|(_, word)| is_word(word)).map(|(rest, _)| rest))
}

fn without_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (rest, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(rest)
}

/// Whether the path of a file has a word, outside the name of its `recording`, with which systems name their output.
pub fn is_named_as_output(file: &str, recording: &str) -> bool {
    let count = |name: &str| {
        let words = name.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
        let known = ["detections", "predictions", "scores", "birdnet"];
        words.filter(|word| known.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))).count()
    };
    count(file) > count(recording)
}

/// Whether the file has the ending of a table, as opposed to `.txt`, which notes and logs have too.
pub(crate) fn is_table(file: &str) -> bool {
    [".tsv", ".csv"].iter().any(|ending| without_suffix(file, ending).is_some())
}

/// The decimal number that ends a detection file's name.
///
/// ```
/// # use sedcoord_tables::threshold_in_name;
/// assert_eq!(threshold_in_name("predictions_th_0.50.tsv"), Some(0.5));
/// assert_eq!(threshold_in_name("predictions0.5.csv"), Some(0.5));
/// assert_eq!(threshold_in_name("run_2.tsv"), None);
/// ```
pub fn threshold_in_name(file: &str) -> Option<f64> {
    final_decimal(file.rsplit_once('.')?.0)
}

/// The number with a decimal point that ends `name`.
pub(crate) fn final_decimal(name: &str) -> Option<f64> {
    let (before, fraction) = name.rsplit_once('.')?;
    let whole = before.rsplit(|letter: char| !letter.is_ascii_digit()).next()?;
    format!("{whole}.{fraction}").parse().ok()
}
