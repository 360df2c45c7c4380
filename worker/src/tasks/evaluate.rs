//! Runs a job's student and teacher on one test set, and scores them if it has labels.

use anyhow::Context as _;
use sedcoord_data::Set;
use sedcoord_proto::{EvaluateResult, Phase, artifact};
use tch::Tensor;

use super::Context;
use crate::failure::with_room;
use crate::inference::{Engine, Output};
use crate::link;
use crate::model_file::{Both, Model, try_both};
use crate::scoring::{self, Scorer};
use crate::tensor_file::{Format, Writer};

const SCORES_FORMAT: Format = Format { name: "scores", version: 1 };

pub fn run(context: &Context, test_set: &str) -> anyhow::Result<EvaluateResult> {
    let (settings, manifest) = (&context.settings, context.manifest()?);
    let set =
        manifest.tests.get(test_set).with_context(|| format!("the manifest has no test set {test_set}"))?;
    let engine = Engine::new(settings, context.sizes(&manifest), context.device);
    let model = Model::load(&context.input(artifact::MODEL), &engine.network, context.device)?;
    let cached = context.cached(&manifest, &[set])?;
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
    let reports =
        try_both(|who| scorer.report(scorer.unfiltered(&outputs[who].strong)?, model.tuned[who].as_ref()))?;
    Ok(EvaluateResult { scores: Some(scoring::network_scores(reports)) })
}

/// The unfiltered frames of all clips, end to end.
fn save_scores(
    context: &Context,
    set: &Set,
    classes: &[String],
    outputs: &Both<Output>,
) -> anyhow::Result<()> {
    let mut file = Writer::new(&SCORES_FORMAT);
    file.note("classes", &classes);
    file.note("clips", &set.recordings.iter().map(|recording| &recording.name).collect::<Vec<_>>());
    let series = outputs
        .each_ref()
        .map(|output| scoring::stitch(&set.recordings, &context.settings, classes.len(), &output.strong));
    for (name, clips) in ["student", "teacher"].into_iter().zip(&series) {
        let values: Vec<f32> = clips.iter().flat_map(|clip| &clip.values).copied().collect();
        file.add(name.into(), &Tensor::from_slice(&values).view([-1, classes.len() as i64]));
    }
    let times: Vec<f64> =
        series[0].iter().flat_map(|clip| clip.edges.windows(2).flatten()).copied().collect();
    let frames: Vec<i64> = series[0].iter().map(|clip| clip.edges.len() as i64 - 1).collect();
    file.add("times".into(), &Tensor::from_slice(&times).view([-1, 2]));
    file.add("frames".into(), &Tensor::from_slice(&frames));
    file.save(&context.output(artifact::SCORES))
}
