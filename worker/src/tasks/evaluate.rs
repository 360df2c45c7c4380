//! Runs a job's student and teacher on one test set, and scores them if it has labels.

use anyhow::Context as _;
use sedcoord_data::Set;
use sedcoord_outputs::{ClipScores, Detail, SetScores};
use sedcoord_proto::{EvaluateResult, Phase, artifact};

use super::Context;
use crate::failure::with_room;
use crate::inference::{Engine, Output};
use crate::link;
use crate::model_file::{Both, Model, try_both};
use crate::scoring::{self, Scorer};
use crate::tensor_file::write_atomically;

pub fn run(context: &Context, test_set: &str) -> anyhow::Result<EvaluateResult> {
    let (settings, manifest) = (&context.settings, context.manifest()?);
    let set =
        manifest.tests.get(test_set).with_context(|| format!("the manifest has no test set {test_set}"))?;
    let engine = Engine::new(settings, context.sizes(&manifest), context.device);
    let model = Model::load(&context.input(artifact::MODEL), &engine.network, context.device)?;
    let cached = context.cached(&manifest, &[set.for_evaluation(settings)])?;
    let inputs = context.on_device(&cached);

    let mut progress = link::enter(Phase::Infer);
    let outputs = [0, 1].map(|who| {
        engine
            .infer(&model.weights[who], &inputs, |done, total| progress(who as u64 * total + done, 2 * total))
    });

    let _progress = link::enter(Phase::Score);
    with_room(|| save_scores(context, set, &manifest.classes, &outputs))?;
    if !set.labelled {
        return Ok(EvaluateResult { scores: None });
    }
    let scorer = Scorer::new(set, settings, &manifest.classes)?;
    let unfiltered = |who: usize| scorer.unfiltered(&outputs[who].strong);
    let reports = try_both(|who| scorer.report(unfiltered(who)?, model.tuned[who].as_ref()))?;
    let detail = try_both(|who| Ok(Detail::of_network(&scorer.truth, &scorer.filtered(unfiltered(who)?)?)?))?;
    let detail = Detail(detail).to_bytes();
    with_room(|| write_atomically(&context.output(artifact::DETAIL), &detail))?;
    Ok(EvaluateResult { scores: Some(scoring::network_scores(reports)) })
}

fn save_scores(
    context: &Context,
    set: &Set,
    classes: &[String],
    outputs: &Both<Output>,
) -> anyhow::Result<()> {
    let [student, teacher] = outputs
        .each_ref()
        .map(|output| scoring::stitch(set, &context.settings, classes.len(), &output.strong));
    let clips =
        set.recordings.iter().zip(student).zip(teacher).map(|((recording, student), teacher)| ClipScores {
            name: recording.name.clone(),
            edges: student.edges,
            values: [student.values, teacher.values],
        });
    let scores = SetScores { classes: classes.into(), clips: clips.collect() };
    write_atomically(&context.output(artifact::SCORES), &scores.to_bytes()?)
}
