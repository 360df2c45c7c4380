//! What a look at the data turns up.

use sedcoord_tables as tables;

use crate::Result;

/// Every fault that was met, since one does not stop the search for others.
#[derive(Default)]
pub(crate) struct Findings {
    /// These stop a sweep.
    pub errors: Vec<tables::Error>,
    pub warnings: Vec<String>,
    /// As in the manifest.
    pub validation_split: Option<String>,
}

impl Findings {
    /// The value, or else nothing and one more error.
    pub fn note<T>(&mut self, outcome: tables::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.errors.push(error)).ok()
    }

    /// Fails with the first error, if there is one.
    pub fn refuse(&self) -> Result<()> {
        let Some((first, others)) = self.errors.split_first() else { return Ok(()) };
        let mut error = first.clone();
        if !others.is_empty() {
            error.cause += &format!(" (`coord check` lists this and {} more)", others.len());
        }
        Err(error.into())
    }
}
