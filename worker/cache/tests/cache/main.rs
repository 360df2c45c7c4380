//! The cache, on generated audio.

mod embeddings;
mod mels;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use sedcoord_data::{Set, SynthOptions, Window, inspect, synth};
use sedcoord_sweep::{Features, Settings};
use walkdir::WalkDir;

struct Lab {
    dir: tempfile::TempDir,
    set: Set,
    /// Its windows are shorter than the clips, so each clip makes two.
    features: Features,
}

impl Lab {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let options = SynthOptions {
            seed: 1,
            strong: 60,
            weak: 2,
            unlabeled: 1,
            validation: 1,
            test: 1,
            clip_seconds: 1.0,
            classes: 2,
        };
        synth(&dir.path().join("data"), &options, |_, _| ()).unwrap();
        let mut settings = Settings::default();
        settings.data.root = Some(dir.path().join("data"));
        let set = inspect(&settings, &dir.path().join("cache"), |_, _| ()).unwrap().strong;
        Self {
            dir,
            set,
            features: Features { n_fft: 256, n_mels: 8, clip_seconds: 0.7, ..Features::default() },
        }
    }

    /// A window's samples, cut from the whole recording.
    fn waveform(&self, window: Window) -> Vec<f32> {
        let path = &self.set.recordings[window.recording].path;
        let mut samples = sedcoord_audio::load(path, self.features.sample_rate).unwrap();
        samples.resize(window.start + self.features.samples(), 0.0);
        samples.split_off(window.start)
    }

    fn cache(&self) -> PathBuf {
        self.dir.path().join("cache")
    }

    /// Each shard's inode, which changes when it is made again while the old one is still mapped.
    fn shards(&self) -> BTreeMap<PathBuf, u64> {
        let files = WalkDir::new(self.cache()).min_depth(4).into_iter().map(|file| file.unwrap().into_path());
        files
            .filter(|path| !path.ends_with("lock"))
            .map(|path| (path.clone(), path.metadata().unwrap().ino()))
            .collect()
    }
}
