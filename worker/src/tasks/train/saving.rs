//! When checkpoints are taken, and which one an attempt starts from.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use sedcoord_model::training::State;
use sedcoord_proto::rank_event::Kind;
use sedcoord_proto::{Checkpointed, artifact};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::checkpoint::{self, History};
use crate::failure::{JobFailed, with_room};
use crate::inference::Engine;
use crate::link;
use crate::tasks::Context;

/// The latest of an earlier attempt's checkpoints that is sound. Without one the job reaches the same result, only
/// later.
pub fn resume(context: &Context, engine: &Engine) -> anyhow::Result<Option<(State, History)>> {
    let paths = [artifact::CHECKPOINT, artifact::PREVIOUS_CHECKPOINT].map(|name| context.input(name));
    let (mut resumed, mut unknown_version) = (None, None);
    for path in paths.iter().filter(|path| path.exists()) {
        if resumed.is_none() {
            match checkpoint::load(path, &engine.network, context.device) {
                Ok(loaded) => resumed = Some(loaded),
                Err(error) => {
                    tracing::warn!("passing over a checkpoint: {error:#}");
                    unknown_version = unknown_version.or(error.downcast::<JobFailed>().ok());
                }
            }
        }
        // The next checkpoint may need its room.
        std::fs::remove_file(path)?;
    }
    if let Some(refusal) = unknown_version.filter(|_| resumed.is_none()) {
        return Err(refusal.into());
    }
    let (epoch, steps) =
        resumed.as_ref().map_or((1, 0), |(_, history)| (history.epoch(), history.unfinished.steps));
    for own in [epoch, steps as u32] {
        ensure!(
            engine.ranks.poll(own).iter().all(|&other| other == own),
            "the ranks have different checkpoints"
        );
    }
    if resumed.is_some() {
        tracing::info!("carrying on after epoch {} and {steps} steps", epoch - 1);
    }
    Ok(resumed)
}

/// Takes a job's checkpoints, on its first rank. Until [`Checkpoints::finish`], SIGTERM or SIGINT ends the process
/// only after one more.
pub struct Checkpoints<'a> {
    context: &'a Context,
    engine: &'a Engine,
    epoch_steps: u64,
    taken_at: Instant,
    /// The epoch and its steps at the latest checkpoint.
    position: (u32, u64),
    signalled: Arc<AtomicBool>,
    finished: Arc<AtomicBool>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(context: &'a Context, engine: &'a Engine, epoch_steps: u64) -> anyhow::Result<Self> {
        let [signalled, finished] = <[Arc<AtomicBool>; 2]>::default();
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register_conditional_default(signal, finished.clone())?;
            signal_hook::flag::register(signal, signalled.clone())?;
        }
        Ok(Self {
            context,
            engine,
            epoch_steps,
            taken_at: Instant::now(),
            position: (0, 0),
            signalled,
            finished,
        })
    }

    /// Every rank calls this after the same steps. A signal to any of them ends them all here.
    pub fn offer(&mut self, state: &State, history: &History) -> anyhow::Result<()> {
        let ranks = &self.engine.ranks;
        if ranks.poll(self.is_signalled().into()).contains(&1) {
            self.take(state, history)?;
            // The end of any rank has the first one stopped.
            ranks.poll(0);
            die();
        }
        if self.taken_at.elapsed() >= Duration::from_secs(self.context.order.checkpoint_seconds.into()) {
            self.take(state, history)?;
        }
        Ok(())
    }

    /// For validation, which may outlast the grace period. It changes no weights, so the first rank need not
    /// wait for the others.
    pub fn heed_signal(&mut self, state: &State, history: &History) {
        if self.engine.ranks.is_first() && self.is_signalled() {
            self.take(state, history).unwrap_or_else(|error| tracing::warn!("{error:#}"));
            die();
        }
    }

    pub fn take(&mut self, state: &State, history: &History) -> anyhow::Result<()> {
        let position = (history.epoch(), history.unfinished.steps);
        if self.engine.ranks.is_first() && std::mem::replace(&mut self.position, position) != position {
            let path = self.context.output(artifact::CHECKPOINT);
            with_room(|| checkpoint::save(&path, &self.engine.network, state, history))?;
            link::send(Kind::Checkpointed(Checkpointed { step: history.steps(self.epoch_steps) }));
            self.taken_at = Instant::now();
        }
        Ok(())
    }

    /// Takes the last checkpoint. What follows can be done again from it.
    pub fn finish(mut self, state: &State, history: &History) -> anyhow::Result<()> {
        self.take(state, history)?;
        self.engine.ranks.poll(0);
        self.finished.store(true, Ordering::SeqCst);
        if self.is_signalled() {
            die();
        }
        Ok(())
    }

    fn is_signalled(&self) -> bool {
        self.signalled.load(Ordering::SeqCst)
    }
}

/// Of SIGTERM, by which the agent tells this from a crash.
fn die() -> ! {
    tracing::info!("stopping, as a signal asked");
    signal_hook::low_level::emulate_default_handler(SIGTERM).ok();
    unreachable!("SIGTERM ends a process")
}
