//! Folders of files: one for each clip, or one for each threshold.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Result};

/// The endings, in lower case, of the files in a folder that may hold annotations.
pub const ANNOTATION_EXTENSIONS: [&str; 4] = ["txt", "tsv", "csv", "ann"];

/// The files with one of these endings in and below `folder`, relative to it and sorted. Hidden files, such as
/// the `._name.wav` that macOS adds to archives, are left out. Links are followed, and a broken one is listed.
pub fn files_below(folder: &Path, extensions: &[&str]) -> Result<Vec<String>> {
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
        if path
            .extension()
            .is_some_and(|ending| extensions.iter().any(|known| ending.eq_ignore_ascii_case(known)))
        {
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

/// The name of the recording that a file of annotations is named after.
///
/// ```
/// # use sedcoord_tables::recording_of;
/// let is_recording = |name: &str| name == "owl";
/// for file in ["owl.txt", "owl.Table.1.selections.txt", "owl_labels.txt"] {
///     assert_eq!(recording_of(file, &is_recording), "owl");
/// }
/// ```
pub fn recording_of<'a>(file: &'a str, is_recording: &dyn Fn(&str) -> bool) -> &'a str {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    if let Some(rest) = without_suffix(stem, ".selections") {
        return without_suffix(rest.trim_end_matches(|letter: char| letter.is_ascii_digit()), ".table.")
            .unwrap_or(rest);
    }
    let shorter = ["labels", "label", "annotations"]
        .iter()
        .find_map(|word| without_suffix(stem, word)?.strip_suffix(['.', '_', '-', ' ']));
    shorter.filter(|shorter| !is_recording(stem) && is_recording(shorter)).unwrap_or(stem)
}

fn without_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (rest, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(rest)
}

/// The `.tsv` and `.csv` files directly in a folder, sorted; there must be one. Hidden files, such as the
/// `._name.tsv` that macOS adds to archives, are left out.
pub fn list_tables(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |cause| Error::in_file(folder, format!("cannot be read as a folder: {cause}"));
    let mut names = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let name = entry.map_err(unreadable)?.file_name();
        let extension = Path::new(&name).extension().unwrap_or_default();
        let is_table = ["tsv", "csv"].iter().any(|known| extension.eq_ignore_ascii_case(known));
        if is_table && !name.as_encoded_bytes().starts_with(b".") {
            names.push(name);
        }
    }
    if names.is_empty() {
        return Err(Error::in_file(folder, "the folder holds no .tsv or .csv file"));
    }
    names.sort_unstable();
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}

/// The decimal number that ends a detection file's name.
///
/// ```
/// # use {sedcoord_tables::threshold_in_name, std::path::Path};
/// assert_eq!(threshold_in_name(Path::new("predictions_th_0.50.tsv")), Some(0.5));
/// assert_eq!(threshold_in_name(Path::new("predictions0.5.csv")), Some(0.5));
/// assert_eq!(threshold_in_name(Path::new("run_2.tsv")), None);
/// ```
pub fn threshold_in_name(path: &Path) -> Option<f64> {
    let (before, fraction) = path.file_stem()?.to_str()?.rsplit_once('.')?;
    let whole = before.rsplit(|letter: char| !letter.is_ascii_digit()).next()?;
    format!("{whole}.{fraction}").parse().ok()
}
