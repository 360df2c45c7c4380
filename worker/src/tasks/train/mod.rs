//! Trains one job, validates it as it goes, and keeps its best epoch.

mod checkpoint;
mod epochs;
mod validation;

use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use checkpoint::{Epoch, History};
use epochs::Epochs;
use sedcoord_data::Manifest;
use sedcoord_model::training::{Examples, Schedule, State, Trainer};
use sedcoord_proto::rank_event::Kind;
use sedcoord_proto::{Checkpointed, Losses, TrainResult, artifact};
use sedcoord_sweep::{Network, Settings};
use tch::Tensor;
use validation::Validation;

use super::Context;
use crate::failure::JobFailed;
use crate::inference::{Engine, Inputs};
use crate::model_file::{Model, try_both};
use crate::ranks::Ranks;
use crate::tensor_file::write_atomically;
use crate::{link, scoring};

/// A checkpoint is taken after the first epoch, and then at the end of any epoch this long after the one before.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

/// Every rank trains and validates alike. The first writes the files, and returns the result.
pub fn run(context: &Context, seed: u64) -> anyhow::Result<Option<TrainResult>> {
    let ranks = Ranks::meet(&context.order, context.device)?;
    let (settings, manifest) = (&context.settings, context.manifest()?);
    let mut engine = Engine::new(settings, context.sizes(&manifest), context.device);
    let cached = context.cached(&manifest, &manifest.training_sets())?;
    // Ranks that share a cache have shared the making of it, by its locks.
    ranks.wait_for_preparation();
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

    let (state, mut history) = resume(context, &engine)?
        .unwrap_or_else(|| (State::start(&engine.network, seed, context.device), History::default()));
    let (done, total) = (history.curve.len() as u32, settings.train.epochs);
    ensure!(ranks.poll(done).iter().all(|&other| other == done), "the ranks have different checkpoints");
    let trainer = Trainer::new(&engine.network, settings, engine.path, state, &examples, &*ranks.collective);
    let mut epochs = Epochs::new(trainer, ranks, schedule, done, total);
    let save = |epochs: &Epochs, history: &History| {
        checkpoint::save(
            &context.output(artifact::CHECKPOINT),
            &engine.network,
            epochs.trainer.state(),
            history,
        )
    };
    let mut saved: Option<Instant> = None;
    for epoch in done + 1..=total {
        let (start, read_before) = (Instant::now(), examples.reading());
        let mut record = epochs.train(epoch)?;
        record.data_seconds = (examples.reading() - read_before).as_secs_f64();
        let state = epochs.trainer.state();
        if epoch % settings.train.validate_every == 0 || epoch == total {
            let weights = if settings.train.select.network == Network::Student {
                &state.student
            } else {
                &state.teacher
            };
            record.objective =
                Some(validation.objective(weights, epochs.validating()).map_err(diverged(epoch))?);
        }
        history.add(Epoch { seconds: start.elapsed().as_secs_f64(), ..record }, state);
        tracing::info!(epoch, record.strong_loss, record.weak_loss, record.objective);
        if ranks.is_first()
            && epoch < total
            && saved.is_none_or(|saved| saved.elapsed() >= CHECKPOINT_INTERVAL)
        {
            save(&epochs, &history)?;
            link::send(Kind::Checkpointed(Checkpointed { step: u64::from(epoch) * epochs.steps() }));
            saved = Some(Instant::now());
        }
    }
    if ranks.is_first() {
        save(&epochs, &history)?;
    }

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
    model.save(&context.output(artifact::MODEL), &engine.network, settings, &manifest, steps)?;
    let lines = history.curve.iter().map(|epoch| Ok(serde_json::to_string(epoch)? + "\n"));
    write_atomically(
        &context.output(artifact::CURVE),
        lines.collect::<anyhow::Result<String>>()?.as_bytes(),
    )?;
    Ok(Some(TrainResult {
        objective,
        best_epoch,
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

/// An earlier attempt's checkpoint, if there is one. Without it the job reaches the same result, only later.
fn resume(context: &Context, engine: &Engine) -> anyhow::Result<Option<(State, History)>> {
    let path = context.input(artifact::CHECKPOINT);
    match path.exists().then(|| checkpoint::load(&path, &engine.network, context.device)) {
        Some(Err(error)) if !error.is::<JobFailed>() => {
            tracing::warn!("starting over: {error:#}");
            Ok(None)
        }
        loaded => {
            let loaded = loaded.transpose()?;
            Ok(loaded
                .inspect(|(_, history)| tracing::info!("carrying on after epoch {}", history.curve.len())))
        }
    }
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
