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

use std::sync::mpsc::{self, Receiver};

use anyhow::ensure;
use sedcoord_audio::{Info, StitchedFrames, Stitcher, Windowing};
use sedcoord_commands::predict::Args;
use sedcoord_metrics::Event;
use sedcoord_outputs::{Draft, tables};

use self::clips::Clip;
use self::ensemble::Ensemble;
use self::events::Events;
use self::listing::Listing;
use self::windows::Piece;
use crate::compute;
use crate::failure::{BadInput, catching};

/// Windows that go through the network at once.
const BATCH_ROWS: usize = 24;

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
    let pieces = decode_in_background(clips, windowing, ensemble.rates());
    let mut listing = Listing::begin(args.json)?;
    let mut pending = std::collections::VecDeque::new();
    let mut failed = 0;
    for clip in clips {
        let mut output = Output::new(clip, ensemble)?;
        let ending = loop {
            if pending.is_empty() {
                pending = ensemble.score(next_batch(&pieces))?.into();
            }
            match pending.pop_front().ok_or_else(|| anyhow::anyhow!("the decoder stopped"))? {
                Piece::Window { start, content } => output.add(start, &content)?,
                Piece::End(ending) => break ending,
            }
        };
        match ending {
            Ok(ending) => listing.add(&clip.name, &output.finish(ending)?, &ensemble.classes)?,
            Err(error) => {
                failed += 1;
                eprintln!("error: {}", error.to_string().replace(char::is_control, " "));
            }
        }
    }
    listing.end().map(|()| failed)
}

/// The thread ends with the process if the network fails first.
fn decode_in_background(
    clips: &[Clip],
    windowing: Windowing,
    rates: Vec<u32>,
) -> Receiver<Piece<Vec<Vec<f32>>>> {
    let (sender, pieces) = mpsc::sync_channel(BATCH_ROWS);
    let paths = Vec::from_iter(clips.iter().map(|clip| clip.path.clone()));
    std::thread::spawn(move || {
        paths.iter().for_each(|path| windows::cut(path, windowing, &rates, |piece| drop(sender.send(piece))))
    });
    pieces
}

/// A batch of windows, whichever recordings they are of, with the ends between them.
fn next_batch<T>(pieces: &Receiver<Piece<T>>) -> Vec<Piece<T>> {
    let (mut batch, mut rows) = (Vec::new(), 0);
    while rows < BATCH_ROWS
        && let Ok(piece) = pieces.recv()
    {
        rows += usize::from(matches!(piece, Piece::Window { .. }));
        batch.push(piece);
    }
    batch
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
