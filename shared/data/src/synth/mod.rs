//! A labelled data set of generated sounds, in DESED's layout.

mod scene;
mod sounds;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Cursor};
use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

use self::scene::Scene;
use self::sounds::{SAMPLE_RATE, SOUNDS};
use crate::layout::{self, Place};
use crate::{Digest, Error, Progress, Result};

/// Says which options made the folder, and whether they got to the end.
const RECORD: &str = "synth.json";
const VERSION: u32 = 1;
const MAX_CLIPS: usize = 1_000_000;

/// What [`synth`] makes. A clip depends on the seed, its set, its number, the length and the classes, so a
/// larger set begins with a smaller one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SynthOptions {
    /// Decides every sound.
    pub seed: u64,
    /// Training clips with timed events.
    pub strong: usize,
    /// Training clips with tags.
    pub weak: usize,
    /// Training clips without labels.
    pub unlabeled: usize,
    /// Validation clips.
    pub validation: usize,
    /// Dev-test clips.
    pub test: usize,
    /// The length of every clip, from 1 to 600.
    pub clip_seconds: f64,
    /// From 1 to 10.
    pub classes: usize,
}

impl Default for SynthOptions {
    fn default() -> Self {
        Self {
            seed: 42,
            strong: 240,
            weak: 120,
            unlabeled: 240,
            validation: 60,
            test: 120,
            clip_seconds: 10.0,
            classes: SOUNDS.len(),
        }
    }
}

/// Writes a data set into `dir`, on rayon's threads. `progress` gets the clips done and their total.
///
/// `dir` must be new or empty. If it holds what the same options made, that is left alone, or is finished if
/// it was interrupted.
pub fn synth(dir: &Path, options: &SynthOptions, progress: impl FnMut(u64, u64) + Send) -> Result<()> {
    let sets = [
        (&layout::STRONG, options.strong),
        (&layout::WEAK, options.weak),
        (&layout::UNLABELED, options.unlabeled),
        (&layout::VALIDATION, options.validation),
        (&layout::DEV_TEST, options.test),
    ];
    let limits = [
        ((1.0..=600.0).contains(&options.clip_seconds), "clips must last from 1 to 600 seconds".to_owned()),
        (
            (1..=SOUNDS.len()).contains(&options.classes),
            format!("there can be from 1 to {} classes", SOUNDS.len()),
        ),
        (
            sets.iter().all(|(_, clips)| *clips <= MAX_CLIPS),
            format!("a set can have at most {MAX_CLIPS} clips"),
        ),
    ];
    if let Some((_, limit)) = limits.iter().find(|(kept, _)| !kept) {
        return Err(Error::input(dir, limit));
    }

    let record = |complete: bool| {
        format!("{:#}\n", json!({"version": VERSION, "options": options, "complete": complete}))
    };
    let found = fs::read_to_string(dir.join(RECORD)).unwrap_or_default();
    if found == record(true) {
        return Ok(());
    }
    let is_free = dir.read_dir().map_or(!dir.exists(), |mut entries| entries.next().is_none());
    if !is_free && found != record(false) {
        return Err(Error::input(dir, "already holds other files; name a new or empty folder"));
    }
    write(&dir.join(RECORD), record(false))?;
    let progress = Progress::new(sets.iter().map(|(_, clips)| clips).sum(), progress);
    for (place, clips) in sets.into_iter().filter(|(_, clips)| *clips > 0) {
        write_set(dir, place, clips, options, &progress)?;
    }
    write(&dir.join(RECORD), record(true))
}

fn write_set(
    dir: &Path,
    place: &Place,
    clips: usize,
    options: &SynthOptions,
    progress: &Progress,
) -> Result<()> {
    let folder = dir.join("audio").join(place.audio);
    let samples = (options.clip_seconds * f64::from(SAMPLE_RATE)).round() as usize;
    let is_weak = place.audio == layout::WEAK.audio;
    let write_clip = |number: usize| {
        let Digest(hash) = Digest::of(format!("{} {} {number}", options.seed, place.audio).as_bytes());
        let seed = u64::from_le_bytes(hash.as_chunks().0[0]);
        // As in DESED, a few clips hold no event, but no weak one. Leading classes take turns, so that even a
        // small set has them all.
        let is_empty = !is_weak && number % 12 == 11;
        let turn = if is_weak { number } else { number - number / 12 };
        let scene = Scene::new(seed, samples, options.classes, (!is_empty).then_some(turn % options.classes));
        let path = folder.join(clip_name(number));
        write(&path, wav(&scene.samples).map_err(|cause| Error::writing(&path)(io::Error::other(cause)))?)?;
        progress.advance(1);
        Ok(if is_weak { tag_row(number, &scene) } else { event_rows(number, &scene) })
    };
    let rows: String = (0..clips).into_par_iter().map(write_clip).collect::<Result<_>>()?;

    let metadata = dir.join("metadata");
    if let Some(table) = place.labels {
        let columns = if is_weak { "event_labels" } else { "onset\toffset\tevent_label" };
        write(&metadata.join(table), format!("filename\t{columns}\n{rows}"))?;
    }
    if let Some(table) = place.durations {
        let rows: String =
            (0..clips).map(|number| format!("{}\t{}\n", clip_name(number), seconds(samples))).collect();
        write(&metadata.join(table), format!("filename\tduration\n{rows}"))?;
    }
    Ok(())
}

fn clip_name(number: usize) -> String {
    format!("{number}.wav")
}

fn seconds(samples: usize) -> f64 {
    samples as f64 / f64::from(SAMPLE_RATE)
}

fn tag_row(number: usize, scene: &Scene) -> String {
    let labels: BTreeSet<&str> = scene.events.iter().map(|(class, _)| SOUNDS[*class].name).collect();
    format!("{}\t{}\n", clip_name(number), Vec::from_iter(labels).join(","))
}

fn event_rows(number: usize, scene: &Scene) -> String {
    let name = clip_name(number);
    if scene.events.is_empty() {
        return format!("{name}\t\t\t\n");
    }
    let rows = scene.events.iter().map(|(class, span)| {
        format!("{name}\t{:.3}\t{:.3}\t{}\n", seconds(span.start), seconds(span.end), SOUNDS[*class].name)
    });
    rows.collect()
}

fn wav(samples: &[f32]) -> hound::Result<Vec<u8>> {
    let format = hound::WavSpec {
        channels: 1,
        sample_rate: SAMPLE_RATE,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut bytes = Cursor::new(Vec::new());
    let mut file = hound::WavWriter::new(&mut bytes, format)?;
    let mut block = file.get_i16_writer(samples.len() as u32);
    samples.iter().for_each(|sample| block.write_sample((sample * 32768.0) as i16));
    block.flush()?;
    file.finalize()?;
    Ok(bytes.into_inner())
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).and_then(|()| fs::write(path, contents)).map_err(Error::writing(path))
}
