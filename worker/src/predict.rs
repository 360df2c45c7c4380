//! `coord-worker predict`: the events in audio files.

mod bare;
mod trained;

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use rayon::prelude::*;
use sedcoord_agent::DeviceName;
use sedcoord_data::{FrameScores, Recording};
use sedcoord_tables::clip_id;
use serde::Serialize;

use self::trained::Trained;
use crate::compute::{self, PrecisionName};
use crate::detector::Waveforms;
use crate::failure::{BadInput, catching};
use crate::output::print;
use crate::scoring;

/// Windows that go through the network at once.
const BATCH_ROWS: usize = 24;

#[derive(clap::Args)]
pub struct Args {
    /// A job's model.safetensors, or a checkpoint or state dict of the DCASE recipe's CRNN
    model: PathBuf,
    /// Audio files, or folders of them
    #[arg(required = true)]
    audio: Vec<PathBuf>,
    /// Also write each clip's unfiltered frame scores to a table in this folder
    #[arg(long, value_name = "DIR")]
    scores: Option<PathBuf>,
    /// Which of the model's networks [default: the student]
    #[arg(long, value_enum, ignore_case = true)]
    network: Option<NetworkName>,
    /// The weights of the model's extractor, if they are not where they were in training
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// The names of a bare state dict's outputs, in order [default: DESED's ten]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    classes: Option<Vec<String>>,
    /// The score above which a frame is part of an event [default: the model's, else 0.5]
    #[arg(long, value_parser = probability)]
    threshold: Option<f64>,
    /// `auto` is bfloat16 where the device has it [default: as in training, else auto]
    #[arg(long, value_enum)]
    precision: Option<PrecisionName>,
    /// `cpu` or `cuda:0` [default: the GPU if there is one]
    #[arg(long)]
    device: Option<DeviceName>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum NetworkName {
    Student,
    Teacher,
}

#[derive(Serialize)]
struct Detection<'a> {
    filename: &'a str,
    onset: f64,
    offset: f64,
    event_label: &'a str,
}

fn probability(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..=1.0).contains(value)).ok_or("give a number from 0 to 1")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let device = compute::start(args.device, None)?;
    let recordings = recordings(&args.audio)?;
    if let Some(folder) = &args.scores {
        fs::create_dir_all(folder)
            .with_context(|| BadInput(format!("cannot create {}", folder.display())))?;
    }
    catching(|| predict(&args, &Trained::load(&args, device)?, &recordings))?
}

/// In the order given. A clip is known by its file's name, or by its path within the folder that was given.
fn recordings(paths: &[PathBuf]) -> anyhow::Result<Vec<Recording>> {
    let mut named = Vec::new();
    for path in paths {
        if path.is_dir() {
            let names = sedcoord_data::audio_files(path)?;
            ensure!(!names.is_empty(), BadInput(format!("{} holds no audio files", path.display())));
            named.extend(names.into_iter().map(|name| (path.join(&name), name)));
        } else {
            let name = path
                .file_name()
                .and_then(|name| name.to_str())
                .filter(|name| !name.contains(char::is_control));
            let name = name
                .ok_or_else(|| BadInput(format!("the name of {path:?} is not printable UTF-8; rename it")))?;
            named.push((path.clone(), name.to_owned()));
        }
    }
    let mut seen = HashMap::new();
    for (path, name) in &named {
        if let Some(other) = seen.insert(clip_id(name), path) {
            bail!(BadInput(format!("{other:?} and {path:?} would be one clip in the table; rename one")));
        }
    }
    let read: Vec<_> = named.par_iter().map(|(path, name)| Recording::of_file(path, name)).collect();
    Ok(read.into_iter().collect::<Result<_, _>>()?)
}

fn predict(args: &Args, model: &Trained, recordings: &[Recording]) -> anyhow::Result<()> {
    let Trained { settings, classes, .. } = model;
    let (median, threshold) =
        (scoring::median(settings, classes), args.threshold.unwrap_or(settings.postprocess.threshold));
    let mut detections = Vec::new();
    for group in groups(recordings, |recording| recording.window_starts(&settings.features).len()) {
        for (recording, series) in group.iter().zip(frame_scores(model, group)?) {
            if let Some(folder) = &args.scores {
                let path = folder.join(format!("{}.tsv", clip_id(&recording.name)));
                write_scores(&path, &series, classes)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            let unfiltered = scoring::frame_scores(&series.edges, &series.values, classes.len())?;
            let mut events = median.apply(classes, vec![unfiltered])?[0].decode(threshold);
            events.sort_by(|a, b| a.onset.total_cmp(&b.onset));
            detections.extend(events.iter().map(|event| Detection {
                filename: &recording.name,
                onset: event.onset,
                offset: event.offset,
                event_label: &classes[event.class],
            }));
        }
    }
    if args.json {
        return print(&(serde_json::to_string_pretty(&detections)? + "\n"));
    }
    let mut table = String::from("filename\tonset\toffset\tevent_label\n");
    for Detection { filename, onset, offset, event_label } in detections {
        writeln!(table, "{filename}\t{onset}\t{offset}\t{event_label}")?;
    }
    print(&table)
}

/// Runs of recordings that fill one batch, or a recording that needs several.
fn groups(
    mut rest: &[Recording],
    windows: impl Fn(&Recording) -> usize,
) -> impl Iterator<Item = &[Recording]> {
    std::iter::from_fn(move || {
        let mut rows = 0;
        let fitting = rest.iter().take_while(|recording| {
            rows += windows(recording);
            rows <= BATCH_ROWS
        });
        let count = fitting.count().max(1);
        rest.split_off(..count)
    })
}

/// The unfiltered scores of each of `recordings`.
fn frame_scores(model: &Trained, recordings: &[Recording]) -> anyhow::Result<Vec<FrameScores>> {
    let Trained { detector, settings, classes } = model;
    let decoded =
        recordings.iter().map(|recording| detector.decode(recording)).collect::<Result<Vec<_>, _>>()?;
    let (waveforms, mut strong) = (Waveforms::joined(&decoded), Vec::new());
    drop(decoded);
    for first in (0..waveforms.rows()).step_by(BATCH_ROWS) {
        let batch = waveforms.select(first..waveforms.rows().min(first + BATCH_ROWS), detector.device());
        strong.extend(detector.scores(&batch)?);
    }
    Ok(scoring::stitch(recordings, settings, classes.len(), &strong))
}

fn write_scores(path: &Path, series: &FrameScores, classes: &[String]) -> anyhow::Result<()> {
    let mut table = format!("onset\toffset\t{}\n", classes.join("\t"));
    for (edges, scores) in series.edges.windows(2).zip(series.values.chunks(classes.len())) {
        write!(table, "{}\t{}", edges[0], edges[1])?;
        scores.iter().try_for_each(|score| write!(table, "\t{score}"))?;
        table.push('\n');
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, table)?)
}
