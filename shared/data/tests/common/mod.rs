//! A small generated data set that a test may damage.

use std::fs;
use std::path::PathBuf;

use sedcoord_data::{Manifest, Result, SynthOptions, inspect, synth};
use sedcoord_sweep::Sweep;

pub const STRONG: &str = "train/synthetic21_train/soundscapes";
pub const VALIDATION: &str = "validation/synthetic21_validation/soundscapes";
pub const TEST: &str = "validation/validation";

pub struct Lab(tempfile::TempDir);

impl Lab {
    pub fn new() -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        let options = SynthOptions {
            seed: 1,
            strong: 12,
            weak: 10,
            unlabeled: 4,
            validation: 4,
            test: 4,
            clip_seconds: 1.0,
            classes: 3,
        };
        synth(&lab.path("desed"), &options, |_, _| ()).unwrap();
        lab
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn audio(&self, set: &str) -> PathBuf {
        self.path("desed/audio").join(set)
    }

    pub fn table(&self, set: &str) -> PathBuf {
        self.path(&format!("desed/metadata/{set}.tsv"))
    }

    pub fn edit_table(&self, set: &str, edit: impl FnOnce(String) -> String) {
        fs::write(self.table(set), edit(fs::read_to_string(self.table(set)).unwrap())).unwrap();
    }

    /// Inspects the data as a sweep file with these further lines describes it.
    pub fn inspect(&self, lines: &str) -> Result<Manifest> {
        let sweep =
            Sweep::parse(&format!("name = 'a'\ndata.root = 'desed'\n{lines}"), &self.path("sweep.toml"))
                .unwrap();
        inspect(&sweep.trials()[0].settings, &self.path("cache"), |_, _| ())
    }
}
