//! Everything that a job chooses, it chooses here: its best epoch and its tuned post-processing.

use sedcoord_data::{Manifest, WindowedSet};
use sedcoord_metrics::{Criteria, FrameScores, PostProcess, TuneMethod};
use sedcoord_model::Weights;
use sedcoord_sweep::{SelectMetric, Settings, Tune};

use crate::inference::{Engine, Inputs};
use crate::scoring::{Report, Scorer};

pub struct Validation<'a> {
    engine: &'a Engine,
    settings: &'a Settings,
    manifest: &'a Manifest,
    scorer: Scorer<'a>,
    /// Of the held-out weak clips.
    tagged: Inputs<'a>,
    /// Of the validation set.
    annotated: Inputs<'a>,
}

impl<'a> Validation<'a> {
    /// The sets whose inputs [`Validation::new`] takes: the tagged one, then the annotated one.
    pub fn sets(settings: &Settings, manifest: &'a Manifest) -> [WindowedSet<'a>; 2] {
        [
            manifest.weak_validation.for_training(&settings.features),
            manifest.validation.for_evaluation(settings),
        ]
    }

    pub fn new(
        engine: &'a Engine,
        settings: &'a Settings,
        manifest: &'a Manifest,
        [tagged, annotated]: [Inputs<'a>; 2],
    ) -> anyhow::Result<Self> {
        let scorer = Scorer::new(&manifest.validation, settings, &manifest.classes)?;
        Ok(Validation { engine, settings, manifest, scorer, tagged, annotated })
    }

    /// The value of `train.select`'s metric. A term that the data cannot give counts as 0 in every epoch.
    pub fn objective(&self, weights: &Weights, mut alive: impl FnMut()) -> anyhow::Result<f64> {
        let (truth, frames) =
            (&self.scorer.truth, self.scorer.filtered(self.unfiltered(weights, &mut alive)?)?);
        let psds = |criteria| sedcoord_metrics::psds(truth, &frames, criteria);
        let terms = match self.settings.train.select.metric {
            SelectMetric::Recipe => {
                let intersection_f1 =
                    sedcoord_metrics::intersection_f1(truth, &frames, self.settings.postprocess.threshold)?;
                [intersection_f1, self.tag_f1(weights, alive)]
            }
            SelectMetric::Psds1 => [psds(&Criteria::SCENARIO_1)?, None],
            SelectMetric::Psds2 => [psds(&Criteria::SCENARIO_2)?, None],
            SelectMetric::PsdsSum => [psds(&Criteria::SCENARIO_1)?, psds(&Criteria::SCENARIO_2)?],
        };
        Ok(terms.iter().map(|term| term.unwrap_or(0.0)).sum())
    }

    /// Every score, and the post-processing that `postprocess.tune` asks for.
    pub fn report(
        &self,
        weights: &Weights,
        alive: impl FnMut(),
    ) -> anyhow::Result<(Report, Option<PostProcess>)> {
        let unfiltered = self.unfiltered(weights, alive)?;
        let method = match self.settings.postprocess.tune {
            Tune::None => None,
            Tune::Median => Some(TuneMethod::Median),
            Tune::Csebb => Some(TuneMethod::Csebb),
        };
        let criteria = if self.settings.train.select.metric == SelectMetric::Psds2 {
            Criteria::SCENARIO_2
        } else {
            Criteria::SCENARIO_1
        };
        let tuned = method
            .map(|method| sedcoord_metrics::tune(&self.scorer.truth, &unfiltered, method, &criteria))
            .transpose()?;
        Ok((self.scorer.report(unfiltered, tuned.as_ref())?, tuned))
    }

    fn unfiltered(&self, weights: &Weights, mut alive: impl FnMut()) -> anyhow::Result<Vec<FrameScores>> {
        self.scorer.unfiltered(&self.engine.infer(weights, &self.annotated, |_, _| alive()).strong)
    }

    /// A recording has a tag if any of its windows has.
    fn tag_f1(&self, weights: &Weights, mut alive: impl FnMut()) -> Option<f64> {
        let (set, classes) = (&self.manifest.weak_validation, self.manifest.classes.len());
        let weak = self.engine.infer(weights, &self.tagged, |_, _| alive()).weak;
        let highest = |windows: &[f32]| {
            (0..classes)
                .map(|class| windows[class..].iter().step_by(classes).copied().fold(0.0, f32::max))
                .collect()
        };
        let probabilities: Vec<Vec<f32>> = set
            .for_training(&self.settings.features)
            .by_recording(&weak, classes)
            .into_iter()
            .map(highest)
            .collect();
        sedcoord_metrics::tag_f1(
            probabilities
                .iter()
                .zip(&set.recordings)
                .map(|(clip, recording)| (&clip[..], &recording.tags[..])),
        )
    }
}
