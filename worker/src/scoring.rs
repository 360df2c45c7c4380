//! From a network's output on a set to its scores.

use rayon::prelude::*;
use sedcoord_audio::StitchedFrames;
use sedcoord_data::Set;
use sedcoord_metrics::{Clip, Event, FrameScores, PostProcess, Scores, Truth};
use sedcoord_outputs::for_metrics;
use sedcoord_proto::NetworkScores;
use sedcoord_sweep::Settings;
use serde::Serialize;

use crate::model_file::Both;

/// The unfiltered scores of each recording, from those of their windows.
pub fn stitch(set: &Set, settings: &Settings, classes: usize, strong: &[f32]) -> Vec<StitchedFrames> {
    let shares =
        set.for_evaluation(settings).by_recording(strong, settings.geometry().output_frames * classes);
    set.recordings
        .par_iter()
        .zip(shares)
        .map(|(recording, scores)| recording.stitch(scores, settings, classes))
        .collect()
}

/// The post-processing that the settings fix.
pub fn median(settings: &Settings, classes: &[String]) -> PostProcess {
    PostProcess::median(classes, &settings.postprocess.median.widths(classes))
}

/// A labelled set, ready to score outputs against.
pub struct Scorer<'a> {
    pub truth: Truth,
    set: &'a Set,
    settings: &'a Settings,
}

/// A network's scores, with those under a tuned post-processing beside them.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    scores: Scores,
    #[serde(skip_serializing_if = "Option::is_none")]
    tuned: Option<Tuned>,
}

#[derive(Serialize)]
struct Tuned {
    postprocess: PostProcess,
    #[serde(flatten)]
    scores: Scores,
}

impl<'a> Scorer<'a> {
    pub fn new(set: &'a Set, settings: &'a Settings, classes: &[String]) -> anyhow::Result<Self> {
        let clips = set.recordings.iter().map(|recording| Clip {
            name: recording.name.clone(),
            duration: recording.scored_seconds(),
            events: recording
                .events
                .iter()
                .filter(|event| event.is_scored())
                .map(|&sedcoord_data::Event { class, onset, offset, .. }| Event { class, onset, offset })
                .collect(),
        });
        let truth =
            Truth::new(classes.to_vec(), clips)?.drop_eventless_clips(settings.metrics.drop_eventless_clips);
        Ok(Scorer { truth, set, settings })
    }

    /// Of each recording, from the frame scores of the set's windows.
    pub fn unfiltered(&self, strong: &[f32]) -> anyhow::Result<Vec<FrameScores>> {
        let classes = self.truth.classes().len();
        let series = stitch(self.set, self.settings, classes, strong);
        Ok(series
            .par_iter()
            .map(|series| for_metrics(&series.edges, &series.values, classes))
            .collect::<Result<_, _>>()?)
    }

    pub fn filtered(&self, unfiltered: Vec<FrameScores>) -> anyhow::Result<Vec<FrameScores>> {
        let classes = self.truth.classes();
        Ok(median(self.settings, classes).apply(classes, unfiltered)?)
    }

    pub fn report(
        &self,
        unfiltered: Vec<FrameScores>,
        tuned: Option<&PostProcess>,
    ) -> anyhow::Result<Report> {
        let score = |frames: Vec<FrameScores>| {
            sedcoord_metrics::score(&self.truth, &frames, self.settings.postprocess.threshold)
        };
        let tuned = tuned.map(|postprocess| {
            let scores = score(postprocess.apply(self.truth.classes(), unfiltered.clone())?)?;
            anyhow::Ok(Tuned { postprocess: postprocess.clone(), scores })
        });
        Ok(Report { tuned: tuned.transpose()?, scores: score(self.filtered(unfiltered)?)? })
    }
}

pub fn network_scores(reports: Both<Report>) -> NetworkScores {
    let [student_json, teacher_json] =
        reports.map(|report| serde_json::to_string(&report).expect("scores are plain data"));
    NetworkScores { student_json, teacher_json, stored: None }
}
