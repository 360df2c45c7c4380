//! `coord predict`: the events in audio files.
//!
//! Audio passes through as a stream: [`windows`] cuts it, the [`ensemble`] scores each window, [`blend`] joins
//! their frames, and [`events`] are cut from those. No stage holds more than a few minutes of a recording.

mod blend;
mod clips;
mod ensemble;
mod events;
mod listing;
mod member;
mod windows;

use std::sync::mpsc::{self, Receiver};

use anyhow::ensure;
use sedcoord_commands::predict::Args;
use sedcoord_metrics::Event;
use sedcoord_outputs::{Draft, tables};

use self::blend::{Blend, Frame};
use self::clips::Clip;
use self::ensemble::Ensemble;
use self::events::Events;
use self::listing::Listing;
use self::windows::{Cutter, Piece};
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
    let cutter = Cutter::new(ensemble.features.clone(), ensemble.geometry, ensemble.rates(), args.overlap);
    let pieces = decode_in_background(cutter, clips);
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
                Piece::Window { first_frame, content } => output.add(first_frame, &content)?,
                Piece::End(ending) => break ending,
            }
        };
        match ending {
            Ok(ending) => listing.add(&clip.name, &output.finish(ending)?, &ensemble.classes)?,
            Err(cause) => {
                failed += 1;
                eprintln!(
                    "error: {}",
                    format!("{}: {cause}", clip.path.display()).replace(char::is_control, " ")
                );
            }
        }
    }
    listing.end().map(|()| failed)
}

/// The thread ends with the process if the network fails first.
fn decode_in_background(cutter: Cutter, clips: &[Clip]) -> Receiver<Piece<Vec<Vec<f32>>>> {
    let (sender, pieces) = mpsc::sync_channel(BATCH_ROWS);
    let paths = Vec::from_iter(clips.iter().map(|clip| clip.path.clone()));
    std::thread::spawn(move || {
        paths.iter().for_each(|path| cutter.cut(path, |piece| drop(sender.send(piece))))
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
    classes: &'a [String],
    blend: Blend,
    events: Events<'a>,
    scores: Option<Draft>,
}

impl<'a> Output<'a> {
    fn new(clip: &'a Clip, ensemble: &'a Ensemble) -> anyhow::Result<Self> {
        let Ensemble { classes, geometry, postprocess, threshold, cut_at_duration, .. } = ensemble;
        let mut scores = clip.scores.as_deref().map(Draft::new).transpose()?;
        scores.iter_mut().try_for_each(|table| table.add(tables::scores_header(classes)))?;
        let blend = Blend::new(*geometry, classes.len(), *cut_at_duration);
        Ok(Self { clip, classes, blend, events: Events::new(postprocess, classes, *threshold), scores })
    }

    fn add(&mut self, first_frame: usize, scores: &[f32]) -> anyhow::Result<()> {
        let settled = self.blend.add(first_frame, scores);
        self.take(settled)
    }

    fn take(&mut self, frames: Vec<Frame>) -> anyhow::Result<()> {
        for Frame { onset, offset, scores } in frames {
            if let Some(table) = &mut self.scores {
                table.add(tables::scores_row(onset, offset, scores.iter().copied()))?;
            }
            self.events.add(offset, &scores)?;
        }
        Ok(())
    }

    fn finish(mut self, ending: windows::Ending) -> anyhow::Result<Vec<Event>> {
        let rest = self.blend.finish(ending);
        self.take(rest)?;
        let events = self.events.finish()?;
        self.scores.map(Draft::keep).transpose()?;
        if let Some(path) = &self.clip.labels {
            let mut labels = Draft::new(path)?;
            events.iter().try_for_each(|event| labels.add(tables::audacity_label(event, self.classes)))?;
            labels.keep()?;
        }
        Ok(events)
    }
}
