//! `coord predict`: the events in audio files.
//!
//! Audio passes through as a stream: [`windows`] cuts it, the [`ensemble`] scores each window, a [`Stitcher`] joins
//! their frames, and [`events`] are cut from those. No stage holds more than a few minutes of a recording.

mod clips;
mod ensemble;
mod events;
mod listing;
mod member;
mod windows;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::ensure;
use sedcoord_audio::{Info, StitchedFrames, Stitcher, Windowing};
use sedcoord_commands::predict::Args;
use sedcoord_metrics::Event;
use sedcoord_outputs::{Draft, tables};

use self::clips::Clip;
use self::ensemble::Ensemble;
use self::events::Events;
use self::listing::Listing;
use self::windows::{Decoders, Piece};
use crate::compute;
use crate::failure::{BadInput, catching};

/// Windows that go through the network at once.
const BATCH_ROWS: usize = 24;

/// One decoder cannot keep up with a GPU, or with the network on more than a few cores.
const CORES_PER_DECODER: usize = 2;
const DECODERS: RangeInclusive<usize> = 2..=8;

pub fn run(args: Args) -> anyhow::Result<()> {
    let clips = clips::list(&args)?;
    let device = compute::start(args.device, None)?;
    catching(|| {
        let ensemble = Ensemble::load(&args, device)?;
        clips::prepare_outputs(&args, &clips, &ensemble.classes)?;
        let failed = predict(&args, &ensemble, &clips)?;
        ensure!(failed == 0, BadInput(format!("{failed} of {} files could not be read", clips.len())));
        Ok(())
    })?
}

/// Returns how many of `clips` were bad. Nothing is written for those.
fn predict(args: &Args, ensemble: &Ensemble, clips: &[Clip]) -> anyhow::Result<usize> {
    let windowing = Windowing::for_scoring(&ensemble.features, &ensemble.geometry, args.overlap);
    let paths = Vec::from_iter(clips.iter().map(|clip| clip.path.clone()));
    let threads = std::thread::available_parallelism()?.get().div_ceil(CORES_PER_DECODER);
    let threads = threads.clamp(*DECODERS.start(), *DECODERS.end());
    let mut decoders = Decoders::start(&paths, windowing, &ensemble.rates(), threads, BATCH_ROWS);
    let mut listing = Listing::begin(args.json)?;
    let mut open = BTreeMap::new();
    // Recordings end in any order, and wait here until those before them have been listed.
    let mut ended = BTreeMap::new();
    let mut listed = 0;
    let mut failed = 0;
    while let Some(batch) = decoders.next_batch() {
        for piece in ensemble.score(batch)? {
            let (Piece::Window { clip, .. } | Piece::End { clip, .. }) = piece;
            let mut output = open.remove(&clip).map_or_else(|| Output::new(&clips[clip], ensemble), Ok)?;
            match piece {
                Piece::Window { start, content, .. } => {
                    output.add(start, &content)?;
                    open.insert(clip, output);
                }
                Piece::End { outcome: Ok(length), .. } => {
                    drop(ended.insert(clip, Ok(output.finish(length)?)))
                }
                Piece::End { outcome: Err(error), .. } => drop(ended.insert(clip, Err(error))),
            }
        }
        while let Some(outcome) = ended.remove(&listed) {
            match outcome {
                Ok(events) => listing.add(&clips[listed].name, &events, &ensemble.classes)?,
                Err(error) => {
                    failed += 1;
                    eprintln!("error: {}", error.to_string().replace(char::is_control, " "));
                }
            }
            listed += 1;
        }
    }
    ensure!(listed == clips.len(), "a decoder stopped");
    listing.end().map(|()| failed)
}

/// What is being made of one recording.
struct Output<'a> {
    clip: &'a Clip,
    ensemble: &'a Ensemble,
    stitcher: Stitcher,
    frames: FrameSink<'a>,
}

/// Takes a recording's frames as they are settled.
struct FrameSink<'a> {
    classes: usize,
    events: Events<'a>,
    scores: Option<Draft>,
}

impl FrameSink<'_> {
    fn add(&mut self, frames: StitchedFrames) -> anyhow::Result<()> {
        for (edges, scores) in frames.edges.windows(2).zip(frames.values.chunks(self.classes)) {
            if let Some(table) = &mut self.scores {
                table.add(tables::scores_row(edges[0], edges[1], scores.iter().copied()))?;
            }
            self.events.add(edges[1], scores)?;
        }
        Ok(())
    }
}

impl<'a> Output<'a> {
    fn new(clip: &'a Clip, ensemble: &'a Ensemble) -> anyhow::Result<Self> {
        let Ensemble { classes, geometry, postprocess, threshold, .. } = ensemble;
        let mut scores = clip.scores.as_deref().map(Draft::new).transpose()?;
        scores.iter_mut().try_for_each(|table| table.add(tables::scores_header(classes)))?;
        let frames = FrameSink {
            classes: classes.len(),
            events: Events::new(postprocess, classes, *threshold),
            scores,
        };
        Ok(Self { clip, ensemble, stitcher: Stitcher::new(*geometry, classes.len()), frames })
    }

    fn add(&mut self, start: usize, scores: &[f32]) -> anyhow::Result<()> {
        self.stitcher.add(start, scores);
        self.frames.add(self.stitcher.take_settled())
    }

    fn finish(mut self, recording: Info) -> anyhow::Result<Vec<Event>> {
        self.frames.add(self.stitcher.finish(recording, self.ensemble.cut_at_duration))?;
        let events = self.frames.events.finish()?;
        self.frames.scores.map(Draft::keep).transpose()?;
        if let Some(path) = &self.clip.labels {
            let mut labels = Draft::new(path)?;
            events
                .iter()
                .try_for_each(|event| labels.add(tables::audacity_label(event, &self.ensemble.classes)))?;
            labels.keep()?;
        }
        Ok(events)
    }
}
