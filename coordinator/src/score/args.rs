//! The options of `coord score`.

use std::path::PathBuf;

use clap::ArgGroup;
use sedcoord_metrics::files::Source;
use sedcoord_metrics::{Criteria, PerClass, PostProcess, TuneMethod};

use super::saved;

/// The number of bootstrap samples behind a comparison, unless `--bootstrap` gives another.
const COMPARISON_SAMPLES: usize = 1000;

/// Score any system's output: PSDS, and intersection, collar and segment F1
#[derive(Debug, clap::Args)]
#[command(
    group(ArgGroup::new("lengths").required(true)),
    group(ArgGroup::new("output").required(true)),
    group(ArgGroup::new("filter").conflicts_with("detections")),
)]
pub struct Args {
    /// The annotations: a table of filename, onset, offset and event_label, or a folder of Audacity labels or
    /// Raven selection tables
    #[arg(long, value_name = "TSV|DIR")]
    pub(super) truth: PathBuf,
    /// The column of --truth that holds the labels, where its name does not show it
    #[arg(long, value_name = "NAME")]
    pub(super) label_column: Option<String>,
    /// A table of filename and duration
    #[arg(long, value_name = "TSV", group = "lengths")]
    pub(super) durations: Option<PathBuf>,
    /// Take the durations from the audio files in this folder
    #[arg(long, value_name = "DIR", group = "lengths")]
    pub(super) audio: Option<PathBuf>,
    /// A folder with a table of frame scores for each clip
    #[arg(long, value_name = "DIR", group = "output")]
    scores: Option<PathBuf>,
    /// A table of detections, or a folder with one for each threshold
    #[arg(long, value_name = "FILE|DIR", group = "output")]
    detections: Option<PathBuf>,

    /// Median-filter the scores over this many frames. Classes may differ: 7,Dog=3,Frying=41
    #[arg(long, value_name = "N", group = "filter", value_parser = parse_widths)]
    median: Option<PerClass<usize>>,
    /// Turn the scores into change-point bounding boxes, with untuned parameters
    #[arg(long, group = "filter")]
    csebb: bool,
    /// Post-process the scores as this file from --tune says
    #[arg(long, value_name = "JSON", group = "filter")]
    postprocess: Option<PathBuf>,
    /// Do not score, but print each class's best post-processing for PSDS 1 or --criteria. Use validation data
    #[arg(long, value_name = "METHOD", group = "filter", conflicts_with_all = ["against", "bootstrap", "best_thresholds", "curves"])]
    pub(super) tune: Option<Method>,

    /// The threshold of the F1 scores. In a folder of detections, it picks the table whose name ends in it
    #[arg(long, value_name = "SCORE", default_value_t = 0.5, allow_negative_numbers = true)]
    pub(super) threshold: f64,
    /// Also give the F1 scores at each class's best threshold
    #[arg(long, conflicts_with = "detections")]
    pub(super) best_thresholds: bool,
    /// Also give PSDS under changes to scenario 1, such as dtc=0.5,gtc=0.5,cttc=0.3,alpha_ct=1,alpha_st=0,max_efpr=50
    #[arg(long, value_name = "NAME=VALUE,…", value_parser = parse_criteria)]
    pub(super) criteria: Option<Criteria>,
    /// Ignore the output for clips without events, as the DCASE recipes do
    #[arg(long)]
    pub(super) drop_eventless_clips: bool,

    /// Give 90% confidence intervals from this many resamples of the clips
    #[arg(long, value_name = "SAMPLES")]
    bootstrap: Option<usize>,
    /// Compare with a second system's output of the same kind, on the same resamples (1000 by default)
    #[arg(long, value_name = "FILE|DIR")]
    against: Option<PathBuf>,
    /// The seed of the resamples
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,

    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Put the PSD-ROC curves in the JSON
    #[arg(long, requires = "json")]
    pub(super) curves: bool,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Method {
    Median,
    Csebb,
}

impl From<Method> for TuneMethod {
    fn from(method: Method) -> Self {
        match method {
            Method::Median => Self::Median,
            Method::Csebb => Self::Csebb,
        }
    }
}

impl Args {
    /// The system, and then the one that it is compared with.
    pub(super) fn systems(&self) -> Vec<Source<'_>> {
        let source = if self.scores.is_some() { Source::Scores } else { Source::Detections };
        [&self.scores, &self.detections, &self.against]
            .into_iter()
            .flatten()
            .map(|path| source(path))
            .collect()
    }

    pub(super) fn post_process(&self) -> sedcoord_metrics::Result<PostProcess> {
        match (&self.median, &self.postprocess) {
            (Some(widths), _) => Ok(PostProcess::Median(widths.clone())),
            (_, Some(path)) => saved::read(path),
            _ if self.csebb => Ok(PostProcess::Csebb(PerClass::all(Default::default()))),
            _ => Ok(PostProcess::None),
        }
    }

    pub(super) fn bootstrap_samples(&self) -> Option<usize> {
        self.bootstrap.or(self.against.as_ref().map(|_| COMPARISON_SAMPLES))
    }
}

/// A class that is not named gets the bare width, or no filter if there is none.
fn parse_widths(text: &str) -> Result<PerClass<usize>, String> {
    let (mut default, mut widths) = (None, PerClass::all(1));
    for part in text.split(',') {
        let (class, width) = part.rsplit_once('=').unwrap_or(("", part));
        let width = width.trim().parse().map_err(|_| format!("{width:?} is not a number of frames"))?;
        let earlier = match class.trim() {
            "" => default.replace(width),
            class => widths.classes.insert(class.to_owned(), width),
        };
        if earlier.is_some() {
            return Err(format!(
                "{part:?} sets a width for the second time; write CLASS=WIDTH once for each class"
            ));
        }
    }
    Ok(PerClass { default: default.unwrap_or(1), ..widths })
}

fn parse_criteria(text: &str) -> Result<Criteria, String> {
    let mut criteria = Criteria::SCENARIO_1;
    for part in text.split(',') {
        let (name, value) = part.split_once('=').ok_or_else(|| format!("{part:?} is not NAME=VALUE"))?;
        let field = match &*name.trim().to_lowercase().replace('-', "_") {
            "dtc" => &mut criteria.dtc,
            "gtc" => &mut criteria.gtc,
            "cttc" => &mut criteria.cttc,
            "alpha_ct" => &mut criteria.alpha_ct,
            "alpha_st" => &mut criteria.alpha_st,
            "max_efpr" => &mut criteria.max_efpr,
            _ => {
                return Err(format!(
                    "{name:?} is not one of dtc, gtc, cttc, alpha_ct, alpha_st and max_efpr"
                ));
            }
        };
        *field = value.trim().parse().map_err(|_| format!("{value:?} is not a number"))?;
    }
    criteria.validate().map_err(|error| error.to_string())?;
    Ok(criteria)
}
