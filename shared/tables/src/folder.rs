//! Folders of tables: one for each clip, or one for each threshold.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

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
