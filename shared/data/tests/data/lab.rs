//! A small generated data set that a test may damage.

use std::fs;
use std::path::PathBuf;

use hound::{SampleFormat, WavSpec, WavWriter};
use sedcoord_data::{Checker, Depth, Digest, Manifest, Report, Result, Set, SynthOptions, inspect, synth};
use sedcoord_sweep::{Settings, Sweep};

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

    /// Those of a sweep file in this folder.
    pub fn settings(&self, lines: &str) -> Settings {
        let sweep = Sweep::parse(&format!("name = 'a'\n{lines}"), &self.path("sweep.toml")).unwrap();
        sweep.trials()[0].settings.clone()
    }

    /// Inspects the data as a sweep file with these further lines describes it.
    pub fn inspect(&self, lines: &str) -> Result<Manifest> {
        self.inspect_own(&format!("data.root = 'desed'\n{lines}"))
    }

    /// Likewise, with no `data.root`.
    pub fn inspect_own(&self, lines: &str) -> Result<Manifest> {
        inspect(&self.settings(lines), &self.path("cache"), |_, _| ())
    }

    pub fn check(&self, lines: &str) -> Report {
        Checker::new(Depth::Skim).check(&self.settings(&format!("data.root = 'desed'\n{lines}")), |_, _| ())
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    /// Writes noise at 8 kHz that no other path has.
    pub fn record(&self, path: &str, seconds: f64) {
        self.write(path, "");
        let format =
            WavSpec { channels: 1, sample_rate: 8000, bits_per_sample: 16, sample_format: SampleFormat::Int };
        let mut file = WavWriter::create(self.path(path), format).unwrap();
        let mut noise =
            fastrand::Rng::with_seed(u64::from_le_bytes(Digest::of(path.as_bytes()).0.as_chunks().0[0]));
        (0..(seconds * 8000.0) as usize).for_each(|_| file.write_sample(noise.i16(..)).unwrap());
        file.finalize().unwrap();
    }
}

pub fn names(set: &Set) -> Vec<&str> {
    set.recordings.iter().map(|recording| &*recording.name).collect()
}
