//! Cached mels against the front end, and under damage and contention.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sedcoord_audio::MelFrontEnd;
use sedcoord_cache::Mels;
use sedcoord_data::{Error, Result};

use crate::Lab;

impl Lab {
    fn open(&self) -> Result<Mels> {
        let mut reports = Vec::new();
        let mels = Mels::open(
            &self.cache(),
            self.set.for_training(&self.features),
            &self.features,
            2,
            |done, total| reports.push((done, total)),
        )?;
        assert!(reports.is_sorted() && reports.last() == Some(&(mels.len() as u64, mels.len() as u64)));
        Ok(mels)
    }

    fn assert_right(&self, mels: &Mels) {
        let windows = self.set.windows(&self.features);
        assert_eq!(mels.len(), windows.len());
        let mut front_end = MelFrontEnd::new(&self.features);
        let mut expected = vec![0.0; front_end.output_len()];
        for (row, window) in windows.into_iter().enumerate() {
            front_end.compute(&self.waveform(window), &mut expected);
            assert_eq!(mels.row(row), expected);
        }
    }
}

#[test]
fn a_set_that_is_cut_another_way_gets_its_own_rows() {
    let lab = Lab::new();
    let examples = lab.open().unwrap();
    let settings = sedcoord_sweep::Settings { features: lab.features.clone(), ..Default::default() };
    let set = lab.set.for_evaluation(&settings);
    let scored = Mels::open(&lab.cache(), set, &lab.features, 2, |_, _| ()).unwrap();
    // There are as many windows, but the last of each clip starts on a frame's edge.
    assert_eq!((scored.len(), scored.row(0)), (examples.len(), examples.row(0)));
    assert_ne!(scored.row(1), examples.row(1));
}

#[test]
fn a_manifest_whose_lengths_came_from_another_decoder_still_gives_its_windows() {
    let mut lab = Lab::new();
    lab.set.recordings[0].frames /= 3;
    lab.set.recordings[1].frames *= 3;
    lab.assert_right(&lab.open().unwrap());
}

#[test]
fn rows_are_the_front_ends_for_the_settings_asked_for() {
    let mut lab = Lab::new();
    assert_eq!(lab.open().unwrap().len(), 120);
    lab.assert_right(&lab.open().unwrap());
    lab.features.f_max = 4000.0;
    lab.assert_right(&lab.open().unwrap());
    lab.features.clip_seconds = 2.0;
    lab.assert_right(&lab.open().unwrap());
    lab.set.recordings.clear();
    assert!(lab.open().unwrap().is_empty());
}

#[test]
fn cached_features_need_no_audio_and_are_private() {
    let lab = Lab::new();
    let first = lab.open().unwrap();
    fs::remove_dir_all(lab.dir.path().join("data")).unwrap();
    assert_eq!(lab.open().unwrap().row(119), first.row(119));
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    assert!(lab.shards().keys().all(|shard| (mode(shard), mode(shard.parent().unwrap())) == (0o600, 0o700)));
}

#[test]
fn only_damaged_shards_are_made_again() {
    let lab = Lab::new();
    let _mapped = lab.open().unwrap();
    let paths = Vec::from_iter(lab.shards().into_keys());
    assert!(paths.len() >= 4);
    let mut flipped = fs::read(&paths[0]).unwrap();
    flipped[100] ^= 1;
    let damaged = [&paths[0], &paths[1]].map(|path| {
        fs::remove_file(path).unwrap();
        File::create(path).unwrap()
    });
    fs::write(&paths[0], flipped).unwrap();
    let before = lab.shards();
    // What a maker that was killed leaves behind.
    fs::rename(&paths[2], paths[2].with_file_name("unfinished")).unwrap();

    lab.assert_right(&lab.open().unwrap());
    let after = lab.shards();
    assert!(after.keys().eq(&paths));
    assert!(paths[..2].iter().all(|path| after[path] != before[path]));
    assert!(paths[3..].iter().all(|path| after[path] == before[path]));
    drop(damaged);
}

#[test]
fn dropping_a_clip_changes_one_shard() {
    let mut lab = Lab::new();
    lab.open().unwrap();
    let before = lab.shards().len();
    lab.set.recordings.remove(3);
    lab.assert_right(&lab.open().unwrap());
    assert_eq!(lab.shards().len(), before + 1);
}

#[test]
fn changed_audio_is_stale_and_the_build_carries_on_once_it_is_back() {
    let lab = Lab::new();
    let path = &lab.set.recordings[59].path;
    let original = fs::read(path).unwrap();
    fs::copy(&lab.set.recordings[0].path, path).unwrap();
    assert!(matches!(lab.open(), Err(Error::Stale { path: named, .. }) if named == *path));
    let finished = lab.shards();
    fs::write(path, original).unwrap();
    lab.assert_right(&lab.open().unwrap());
    assert!(finished.iter().all(|(shard, inode)| lab.shards()[shard] == *inode));
}

#[test]
fn jobs_that_start_together_make_each_shard_once() {
    let lab = Lab::new();
    // Each opens the lock files for itself, so these threads exclude each other as processes do.
    let opened = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| lab.open().unwrap())).map(|job| job.join().unwrap())
    });
    opened.iter().for_each(|mels| lab.assert_right(mels));
    // A shard that was made twice would leave a job with a mapping of the replaced file.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let ours = Vec::from_iter(maps.lines().filter(|line| line.contains(lab.dir.path().to_str().unwrap())));
    assert_eq!(ours.len(), 6 * lab.shards().len());
    assert!(ours.iter().all(|line| !line.ends_with("(deleted)")));
}
