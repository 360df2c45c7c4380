//! What is wrong with labels that could be read all the same.

use crate::error::{Error, Result};
use crate::row::Row;

/// The faults that a reader went on past, so that they can all be shown at once.
#[derive(Debug, Default)]
pub struct Faults {
    /// Rows, and files of a folder, that could not be read and were left out.
    pub unread: Vec<Error>,
    /// Labels that were taken as an earlier one from which they differ only in letter case, with the error for a
    /// caller that does not know them to be one class.
    pub respellings: Vec<(String, Error)>,
    /// The first clip that the `group` column puts in two groups. It matters only where groups do.
    pub split_clip: Option<Error>,
    /// What was left out or assumed, for the user to read.
    pub warnings: Vec<String>,
}

impl Faults {
    /// Adds those of a later file.
    pub(crate) fn absorb(&mut self, mut later: Self) {
        self.unread.append(&mut later.unread);
        self.respellings.append(&mut later.respellings);
        self.split_clip = self.split_clip.take().or(later.split_clip);
        self.warnings.append(&mut later.warnings);
    }

    /// Runs a reader, and fails with its first fault.
    pub fn refuse<T>(read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut faults = Self::default();
        let outcome = read(&mut faults);
        let respelt = faults.respellings.into_iter().map(|(_, error)| error);
        faults.unread.into_iter().chain(respelt).next().map_or(outcome, Err)
    }
}

/// Puts a clip in the group that `row` names, if it names one. A second group for it is noted in `split_clip`.
pub(crate) fn join_group(
    group: &mut Option<String>,
    row: &Row,
    column: Option<usize>,
    split_clip: &mut Option<Error>,
) {
    let Some(named) = column.filter(|&column| !row.is_blank(column)).map(|column| row.text(column)) else {
        return;
    };
    let earlier = group.get_or_insert_with(|| named.to_owned());
    if earlier != named {
        split_clip.get_or_insert_with(|| {
            row.error(format!(
                "the clip is in the group {named:?} here, but in {earlier:?} above; whole groups are held out, so \
                 give each clip one, or rename the column"
            ))
        });
    }
}
