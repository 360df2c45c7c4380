//! Cached embeddings under contention, interruption and pruning. A window's "embedding" here is its digest.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use sedcoord_audio::Windowing;
use sedcoord_cache::{Embeddings, Survey, list};
use sedcoord_data::{Digest, Error, Result};
use serde_json::json;

use crate::Lab;

const RATE: u32 = 16_000;
const WINDOWS: usize = 120;

fn embedding(waveform: &[f32]) -> [u8; 32] {
    Digest::of(bytemuck::cast_slice(waveform)).0
}

impl Lab {
    fn survey(&self, weights: &str, row_bytes: usize) -> Result<Survey<'_>> {
        Survey::take(
            &self.cache(),
            &[self.set.for_training(&self.features)],
            &self.features,
            json!({"weights": weights}),
            row_bytes,
            |_, _| (),
        )
    }

    /// Adds the windows that it embeds to `embedded`, and fails once that passes `limit`.
    fn embed_up_to(&self, weights: &str, embedded: &AtomicUsize, limit: usize) -> Result<Embeddings> {
        let mut survey = self.survey(weights, 32)?;
        let embed = |batch: &[Vec<f32>]| {
            if embedded.fetch_add(batch.len(), Ordering::Relaxed) > limit {
                return Err(Error::Stale { path: "weights".into(), cause: "it stopped".into() });
            }
            Ok(batch.iter().flat_map(|waveform| embedding(waveform)).collect())
        };
        survey.complete(RATE, 5, embed, |_, _| ())?;
        Ok(survey.into_sets().remove(0))
    }

    /// The embeddings, checked, and how many had to be made.
    fn embed(&self, weights: &str) -> (Embeddings, usize) {
        let embedded = AtomicUsize::new(0);
        let embeddings = self.embed_up_to(weights, &embedded, usize::MAX).unwrap();
        let windows = self.set.windows(&self.features);
        assert_eq!(embeddings.len(), windows.len());
        for (index, window) in windows.into_iter().enumerate() {
            let mut row = [0; 32];
            embeddings.announce(index);
            embeddings.read(index, &mut row).unwrap();
            assert_eq!(row, embedding(&self.waveform(window)));
        }
        (embeddings, embedded.into_inner())
    }
}

#[test]
fn windows_are_embedded_once_for_each_extractor_and_clip_length() {
    let mut lab = Lab::new();
    assert_eq!(["a", "a", "b"].map(|weights| lab.embed(weights).1), [WINDOWS, 0, WINDOWS]);
    lab.features.n_mels = 4;
    assert_eq!(lab.embed("a").1, 0);
    lab.features.clip_seconds = 1.5;
    assert_eq!(lab.embed("a").1, WINDOWS / 2);
}

#[test]
fn a_recording_with_more_windows_than_a_shard_is_embedded_in_order() {
    let mut lab = Lab::new();
    lab.set.recordings.truncate(2);
    lab.set.recordings[0].frames = 400;
    lab.features.clip_seconds = 0.005;
    assert_eq!(lab.embed("a").1, 5 + 200);
}

#[test]
fn an_extractor_with_another_rate_hears_the_same_stretch_of_audio() {
    let lab = Lab::new();
    for recording in &lab.set.recordings[..4] {
        let [usual, doubled] = [RATE, 2 * RATE]
            .map(|rate| recording.waveforms(Windowing::for_training(&lab.features), rate).unwrap());
        assert_eq!((usual.len(), doubled.len(), doubled[1].len()), (2, 2, 2 * usual[1].len()));
        let error: f32 =
            usual[1].iter().zip(doubled[1].iter().step_by(2)).map(|(a, b)| (a - b).powi(2)).sum();
        assert!(error < 0.1 * usual[1].iter().map(|sample| sample * sample).sum::<f32>());
    }
}

#[test]
fn jobs_that_start_together_share_the_work() {
    let lab = Lab::new();
    let embedded = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| lab.embed("a").1)).map(|job| job.join().unwrap())
    });
    assert_eq!(embedded.iter().sum::<usize>(), WINDOWS);
}

#[test]
fn a_job_that_waits_for_a_shard_reports_the_holders_progress() {
    let (lab, repeats) = (Lab::new(), AtomicUsize::new(0));
    let embed =
        |batch: &[Vec<f32>]| Ok::<_, Error>(batch.iter().flat_map(|waveform| embedding(waveform)).collect());
    let (holding, is_held) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // It keeps its first shard until the other job has made the rest, and has then seen this one's file.
            let slowly = |batch: &[Vec<f32>]| {
                holding.send(()).ok();
                let deadline = Instant::now() + Duration::from_secs(20);
                while repeats.load(Ordering::Relaxed) == 0 {
                    assert!(Instant::now() < deadline, "the waiting job was silent");
                    std::thread::sleep(Duration::from_millis(5));
                }
                embed(batch)
            };
            lab.survey("a", 32).unwrap().complete(RATE, 5, slowly, |_, _| ()).unwrap();
        });
        is_held.recv().unwrap();
        let mut latest = None;
        let progress = |done, _| {
            repeats.fetch_add(usize::from(done > 0 && latest.replace(done) == Some(done)), Ordering::Relaxed);
        };
        lab.survey("a", 32).unwrap().complete(RATE, 5, embed, progress).unwrap();
    });
}

#[test]
fn an_interrupted_or_damaged_build_is_made_good_and_no_more() {
    let lab = Lab::new();
    assert!(lab.embed_up_to("a", &AtomicUsize::new(0), WINDOWS - 10).is_err());
    let lacking = lab.survey("a", 32).unwrap().lacking();
    assert!(0 < lacking && lacking < WINDOWS);
    assert_eq!(lab.embed("a").1, lacking);

    let shard = lab.shards().into_keys().next().unwrap();
    let mut bytes = fs::read(&shard).unwrap();
    bytes[0] ^= 1;
    fs::write(&shard, &bytes).unwrap();
    assert_eq!(lab.embed("a").1, bytes.len() / 32);
}

#[test]
fn a_disk_that_is_too_small_is_found_before_any_work() {
    let lab = Lab::new();
    let error = lab.survey("a", 1 << 54).err().unwrap().to_string();
    assert!(error.contains("GB free") && error.contains("coord-worker cache prune"), "{error}");
}

#[test]
fn pruning_leaves_alone_what_is_in_use() {
    let lab = Lab::new();
    drop(lab.embed("idle"));
    let (in_use, _) = lab.embed("busy");
    for entry in list(&lab.cache()).unwrap() {
        assert!(entry.bytes > 32 * WINDOWS as u64);
        assert_eq!(entry.in_use, entry.settings["weights"] == "busy");
        assert_eq!(entry.prune().unwrap(), !entry.in_use);
    }
    in_use.read(WINDOWS - 1, &mut [0; 32]).unwrap();
    assert_eq!(list(&lab.cache()).unwrap().len(), 1);
    assert_eq!(["busy", "idle"].map(|weights| lab.embed(weights).1), [0, WINDOWS]);
}
