//! Brings the records of an earlier release to this one's format.
//!
//! Records are converted as they are loaded, so a state can be read without being changed. A leader then stores
//! the converted records and the new version in one commit, so a crash leaves one format or the other. Format 2 also kept
//! full scores in its records. Those stay readable, and the leader [moves them](crate::score_files) after that commit.

mod format2;
mod format2_identities;

use anyhow::Context;

use super::{FORMAT_VERSION, Store, Visit, Write};

/// The conversion of one state, which does nothing to a state of this release's format.
pub struct Migration {
    format: u32,
    writes: Vec<Write>,
}

impl Migration {
    /// For a state whose [`Store::format`] is `format`.
    pub fn from_format(format: u32) -> Self {
        Self { format, writes: Vec::new() }
    }

    /// Visits what `load` does, in this release's format. Added records come after all the others.
    pub fn load(
        &mut self,
        load: impl FnOnce(Visit) -> anyhow::Result<()>,
        visit: Visit,
    ) -> anyhow::Result<()> {
        if self.format == FORMAT_VERSION {
            return load(visit);
        }
        let mut step = format2::Step::default();
        load(&mut |table, key, bytes| {
            let replacement = step.convert(table, key, bytes);
            match replacement.with_context(|| format!("cannot migrate the stored record {table}/{key}"))? {
                Some(write) => self.pass_on(write, visit),
                None => visit(table, key, bytes),
            }
        })?;
        step.added_records().try_for_each(|write| self.pass_on(write, visit))
    }

    /// Stores what [`Migration::load`] converted. Earlier releases refuse the state from then on.
    pub fn commit(self, store: &mut impl Store) -> anyhow::Result<()> {
        if self.format != FORMAT_VERSION {
            store.commit(&self.writes).context("cannot store the migrated state")?;
            tracing::info!("migrated the state from format {} to {FORMAT_VERSION}", self.format);
        }
        Ok(())
    }

    fn pass_on(&mut self, write: Write, visit: Visit) -> anyhow::Result<()> {
        write.value.iter().try_for_each(|bytes| visit(write.table, &write.key, bytes))?;
        self.writes.push(write);
        Ok(())
    }
}
