//! Trains one job, validates it as it goes, and keeps its best epoch.

mod checkpoint;
mod epochs;
mod existing;
mod saving;
mod validation;

use std::time::Instant;

use anyhow::Context as _;
use checkpoint::{Epoch, History};
use epochs::Epochs;
use saving::Checkpoints;
use sedcoord_data::Manifest;
use sedcoord_model::training::{Examples, Schedule, Trainer};
use sedcoord_proto::{Losses, TrainResult, artifact, rank_event};
use sedcoord_sweep::{Network, Settings};
use tch::Tensor;
use validation::Validation;

use super::Context;
use crate::failure::{JobFailed, with_room};
use crate::inference::{Engine, Inputs};
use crate::model_file::{Model, try_both};
use crate::ranks::Ranks;
use crate::tensor_file::write_atomically;
use crate::{link, scoring};

/// Every rank trains and validates alike. The first writes the files, and returns the result.
pub fn run(context: &Context, seed: u64) -> anyhow::Result<Option<TrainResult>> {
    let ranks = Ranks::meet(&context.order, context.device)?;
    let (settings, manifest) = (&context.settings, context.manifest()?);
    if settings.train.epochs == 0 {
        return existing::run(context, &manifest).map(Some);
    }
    // Ranks that share a cache share the making of it, by its locks.
    let (mut engine, cached) = ranks.prepare_together(&context.order, || {
        let engine = Engine::new(settings, context.sizes(&manifest), context.device);
        let pools = [&manifest.strong, &manifest.weak, &manifest.unlabeled]
            .map(|set| set.for_training(&settings.features));
        let sets = [&pools[..], &Validation::sets(settings, &manifest)].concat();
        Ok((engine, context.cached(&manifest, &sets)?))
    })?;
    engine.join(ranks);
    let ranks = &engine.ranks;
    let Inputs { mels, embeddings } = context.on_device(&cached[..3]);
    let examples = Examples { mels, embeddings, targets: targets(settings, &manifest).to(context.device) };
    let validation = Validation::new(
        &engine,
        settings,
        &manifest,
        [3, 4].map(|set| context.on_device(&cached[set..=set])),
    )?;
    let schedule = Schedule::new(settings, seed, [0, 1, 2].map(|pool| cached[pool].len()));

    // Made before the ranks agree on where to resume, so that none trains while a signal would still kill another.
    let mut checkpoints = Checkpoints::new(context, &engine, schedule.epoch_steps())?;
    let (state, mut history) = match saving::resume(context, &engine)? {
        Some(resumed) => resumed,
        None => (context.first_state(&manifest, &engine.network, seed)?, History::default()),
    };
    let (first, total) = (history.epoch(), settings.train.epochs);
    let trainer = Trainer::new(&engine.network, settings, engine.path, state, &examples, &*ranks.collective);
    let mut epochs = Epochs::new(trainer, &examples, ranks, schedule, &history, total);
    let save_curve = |history: &History| if ranks.is_first() { save_curve(context, history) } else { Ok(()) };
    save_curve(&history)?;
    for epoch in first..=total {
        epochs.train(&mut history, &mut checkpoints)?;
        let (state, start) = (epochs.trainer.state(), Instant::now());
        let mut objective = None;
        if epoch % settings.train.validate_every == 0 || epoch == total {
            let weights = if settings.train.select.network == Network::Student {
                &state.student
            } else {
                &state.teacher
            };
            let mut show_life = epochs.validating();
            let between_batches = || {
                show_life();
                checkpoints.heed_signal(state, &history);
            };
            objective = Some(validation.objective(weights, between_batches).map_err(diverged(epoch))?);
        }
        history.unfinished.line.seconds += start.elapsed().as_secs_f64();
        let Epoch { strong_loss, weak_loss, .. } = history.finish_epoch(objective, state);
        save_curve(&history)?;
        tracing::info!(epoch, strong_loss, weak_loss, objective);
        // A job that cannot store its checkpoints should show it early.
        if epoch == first {
            checkpoints.take(state, &history)?;
        }
        checkpoints.offer(state, &history)?;
    }
    checkpoints.finish(epochs.trainer.state(), &history)?;

    let ((best_epoch, objective), weights) =
        history.best_epoch().zip(history.best.take()).context("no epoch was validated")?;
    let [student, teacher] =
        try_both(|who| validation.report(&weights[who], epochs.validating()).map_err(diverged(best_epoch)))?;
    // No rank may leave while another still has a sum to finish.
    ranks.poll(0);
    if !ranks.is_first() {
        return Ok(None);
    }
    let (model, steps) =
        (Model { weights, tuned: [student.1, teacher.1] }, u64::from(best_epoch) * epochs.steps());
    with_room(|| model.save(&context.output(artifact::MODEL), &engine.network, settings, &manifest, steps))?;
    Ok(Some(TrainResult {
        objective,
        best_epoch,
        unvalidated: false,
        validation: Some(scoring::network_scores([student.0, teacher.0])),
        last_epoch_losses: history.curve.last().map(|last| Losses {
            strong: last.strong_loss,
            weak: last.weak_loss,
            consistency_strong: last.strong_consistency,
            consistency_weak: last.weak_consistency,
        }),
        path: engine.path.to_string(),
        fallback: engine.fallback.clone(),
        training_seconds: history.curve.iter().map(|epoch| epoch.seconds).sum(),
        step_seconds: history.curve.iter().map(|epoch| epoch.step_seconds).sum(),
        data_seconds: history.curve.iter().map(|epoch| epoch.data_seconds).sum(),
    }))
}

/// Scoring refuses only NaN here, which an epoch's last update can bring before any loss shows it.
fn diverged(epoch: u32) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |error| {
        JobFailed(format!(
            "after epoch {epoch} the network's output cannot be scored: {error:#}; try a lower train.lr"
        ))
        .into()
    }
}

fn save_curve(context: &Context, history: &History) -> anyhow::Result<()> {
    let lines = history.curve.iter().map(|epoch| Ok(serde_json::to_string(epoch)? + "\n"));
    let text: String = lines.collect::<anyhow::Result<_>>()?;
    with_room(|| write_atomically(&context.output(artifact::CURVE), text.as_bytes()))?;
    let validated = history.curve.iter().filter_map(|epoch| Some((epoch.epoch, epoch.objective?)));
    link::send(rank_event::Kind::Curve(validated.collect()));
    Ok(())
}

/// Of the strong pool's windows, then the weak pool's.
fn targets(settings: &Settings, manifest: &Manifest) -> Tensor {
    let (geometry, classes) = (settings.geometry(), manifest.classes.len());
    let mut targets = Vec::new();
    for window in manifest.strong.windows(&settings.features) {
        targets.extend(manifest.strong.strong_targets(window, &geometry, classes));
    }
    for window in manifest.weak.windows(&settings.features) {
        targets.extend(manifest.weak.weak_targets(window, &geometry, classes).repeat(geometry.output_frames));
    }
    Tensor::from_slice(&targets).view([-1, geometry.output_frames as i64, classes as i64])
}
