//! The options of `coord score`.

use std::path::PathBuf;

use clap::ArgGroup;
use sedcoord_commands::predict::NetworkName;
use sedcoord_metrics::files::Source;
use sedcoord_metrics::{Criteria, PerClass, PostProcess, TuneMethod};
use sedcoord_tables::{NO_COLUMN, Options, options_for};

use super::saved;
use super::stored::{ReadStored, is_stored};
use crate::init::ColumnArgs;

const DEFAULT_THRESHOLD: f64 = 0.5;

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
    /// A table of filename and duration
    #[arg(long, value_name = "TSV", group = "lengths")]
    pub(super) durations: Option<PathBuf>,
    /// Take the durations from the audio files in this folder
    #[arg(long, value_name = "DIR", group = "lengths")]
    pub(super) audio: Option<PathBuf>,
    /// A folder with a table of frame scores for each clip, or a job's scores.safetensors
    #[arg(long, value_name = "DIR|FILE", group = "output")]
    scores: Option<PathBuf>,
    /// A table of detections, or a folder with a file for each recording or for each threshold
    #[arg(long, value_name = "FILE|DIR", group = "output")]
    pub(super) detections: Option<PathBuf>,
    /// Whose scores to take from a scores.safetensors [default: student]
    #[arg(long, conflicts_with = "detections")]
    pub(super) network: Option<NetworkName>,

    /// Score only these classes. Events with other labels are left out, and their clips stay
    #[arg(long, value_name = "A,B", allow_hyphen_values = true)]
    pub(super) classes: Vec<String>,
    /// Make several labels one class, before --classes applies. May be repeated
    #[arg(long, value_name = "CLASS=A,B", allow_hyphen_values = true)]
    pub(super) merge: Vec<String>,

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

    /// The threshold of the F1 scores: 0.5 for frame scores, and none for detections with a confidence. In a folder of
    /// thresholds, it picks the table whose name ends in it
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true, value_parser = parse_threshold)]
    pub(super) threshold: Option<f64>,
    /// Also give the F1 scores at each class's best threshold
    #[arg(long)]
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

    #[command(flatten)]
    columns: ColumnArgs,
    #[command(flatten)]
    detection_columns: DetectionColumnArgs,
}

/// The columns of detections, where they are not named as those of the ground truth are.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Columns of --detections alone")]
#[group(requires = "detections")]
struct DetectionColumnArgs {
    /// The column that names the recordings
    #[arg(long, value_name = "NAME")]
    detections_filename_column: Option<String>,
    /// The column of the detections' starts, in seconds
    #[arg(long, value_name = "NAME")]
    detections_onset_column: Option<String>,
    /// The column of the detections' ends, in seconds
    #[arg(long, value_name = "NAME")]
    detections_offset_column: Option<String>,
    /// The column of labels
    #[arg(long, value_name = "NAME")]
    detections_label_column: Option<String>,
    /// The column of scores, or `none` to use no such column
    #[arg(long, value_name = "NAME")]
    detections_confidence_column: Option<String>,
}

/// The options of each kind of table.
pub(super) struct TableOptions {
    pub truth: Options,
    pub detections: Options,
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
    /// The system, and then the one that it is compared with. `read_stored` reads a `scores.safetensors`.
    pub(super) fn systems<'a>(&'a self, read_stored: &'a ReadStored) -> Vec<Source<'a>> {
        let source = |path: &'a PathBuf| match self.scores {
            None => Source::Detections(path),
            Some(_) if is_stored(path) => Source::Stored(path, read_stored),
            Some(_) => Source::Scores(path),
        };
        [&self.scores, &self.detections, &self.against].into_iter().flatten().map(source).collect()
    }

    /// The threshold of frame scores, and of a folder of operating points.
    pub(super) fn threshold(&self) -> f64 {
        self.threshold.unwrap_or(DEFAULT_THRESHOLD)
    }

    /// A column's name applies to whichever of the ground truth and the detections has such a column. If neither has,
    /// it applies to the ground truth, whose reader then lists the columns that there are.
    pub(super) fn table_options(&self) -> TableOptions {
        let mut shared = self.columns.options();
        let Some(detections) = &self.detections else {
            return TableOptions { truth: shared, detections: Options::default() };
        };
        let own = &self.detection_columns;
        let mut options = TableOptions {
            truth: options_for(&self.truth, &shared),
            detections: Options {
                filename_column: own.detections_filename_column.clone(),
                onset_column: own.detections_onset_column.clone(),
                offset_column: own.detections_offset_column.clone(),
                label_column: own.detections_label_column.clone(),
                confidence_column: own.detections_confidence_column.clone(),
                default_label: shared.default_label.clone(),
            },
        };
        let mut found = options_for(detections, &shared);
        let sides = options.truth.columns_mut().into_iter().zip(options.detections.columns_mut());
        for (((truth, detections), found), given) in sides.zip(found.columns_mut()).zip(shared.columns_mut())
        {
            // The confidence of annotations is turned off without turning off the detections' scores.
            let found =
                found.take().filter(|name| detections.is_none() && !name.eq_ignore_ascii_case(NO_COLUMN));
            match found {
                Some(name) => *detections = Some(name),
                None => *truth = given.take(),
            }
        }
        options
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

fn parse_threshold(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|threshold: &f64| threshold.is_finite())
        .ok_or("the threshold must be a finite number")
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
