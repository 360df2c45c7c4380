//! A job of no epochs: its model is its starting weights, which are only validated.

use sedcoord_data::Manifest;
use sedcoord_proto::{Phase, TrainResult, artifact};
use sedcoord_sweep::Network;

use super::Context;
use super::validation::Validation;
use crate::failure::with_room;
use crate::inference::Engine;
use crate::model_file::{Model, try_both};
use crate::{link, scoring};

pub fn run(context: &Context, manifest: &Manifest) -> anyhow::Result<TrainResult> {
    let settings = &context.settings;
    let engine = &Engine::new(settings, context.sizes(manifest), context.device);
    let state = context.first_state(manifest, &engine.network, 0)?;
    let mut model = Model { weights: [state.student, state.teacher], tuned: [None, None] };
    let mut result = TrainResult {
        path: engine.path.to_string(),
        fallback: engine.fallback.clone(),
        unvalidated: manifest.validation.recordings.is_empty(),
        ..TrainResult::default()
    };
    if !result.unvalidated {
        let cached = context.cached(manifest, &Validation::sets(settings, manifest))?;
        let inputs = [0, 1].map(|set| context.on_device(&cached[set..=set]));
        let validation = Validation::new(engine, settings, manifest, inputs)?;
        let (mut progress, mut batches) = (link::enter(Phase::Validate), 0);
        let mut alive = || {
            batches += 1;
            progress(batches, batches + 1);
        };
        let selected = usize::from(settings.train.select.network == Network::Teacher);
        result.objective = validation.objective(&model.weights[selected], &mut alive)?;
        let [student, teacher] = try_both(|who| validation.report(&model.weights[who], &mut alive))?;
        result.validation = Some(scoring::network_scores([student.0, teacher.0]));
        model.tuned = [student.1, teacher.1];
    }
    with_room(|| model.save(&context.output(artifact::MODEL), &engine.network, settings, manifest, 0))?;
    Ok(result)
}
