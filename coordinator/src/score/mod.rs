//! `coord score`: scores anyone's output. It needs no server and no libtorch.

mod args;
mod report;
mod saved;
mod text;

use sedcoord_data::Finder;
use sedcoord_metrics::files::{Durations, Inputs, Request, System};
use sedcoord_metrics::{Bootstrap, Criteria, Evaluation, Options, Output, Truth, TuneMethod};

pub use args::Args;
use report::Report;

use crate::BadInput;
use crate::cli::{note, print};

/// Prints the results on standard output, and notes about the input on standard error.
pub fn run(args: Args) -> anyhow::Result<()> {
    print(&results(&args).map_err(BadInput::of)?)
}

fn results(args: &Args) -> sedcoord_metrics::Result<String> {
    let post_process = args.post_process()?;
    let Inputs { truth, mut systems, notes } = read(args)?;
    notes.iter().for_each(|text| note(&format!("note: {text}")));
    for system in &mut systems {
        if let System::Frames(frames) = system {
            *frames = post_process.apply(truth.classes(), std::mem::take(frames))?;
        }
    }
    match (args.tune, &systems[0]) {
        (Some(method), System::Frames(frames)) => {
            let objective = args.criteria.unwrap_or(Criteria::SCENARIO_1);
            Ok(saved::to_json(sedcoord_metrics::tune(&truth, frames, TuneMethod::from(method), &objective)?))
        }
        _ => {
            let report = evaluate(args, &truth, &systems, notes)?;
            Ok(if args.json { to_json(&report) } else { text::render(&report) })
        }
    }
}

fn read(args: &Args) -> sedcoord_metrics::Result<Inputs> {
    let finder = args.audio.as_deref().map(Finder::new).transpose()?;
    let measure = |filename: &str| {
        let path = finder.as_ref().expect("--audio is given if --durations is not").find(filename)?;
        sedcoord_audio::probe(&path).map(|info| info.seconds()).map_err(|error| error.to_string())
    };
    Inputs::read(Request {
        truth: &args.truth,
        label_column: args.label_column.as_deref(),
        durations: args.durations.as_deref().map_or(Durations::Measured(&measure), Durations::Table),
        systems: &args.systems(),
        drop_eventless_clips: args.drop_eventless_clips,
    })
}

fn evaluate(
    args: &Args,
    truth: &Truth,
    systems: &[System],
    notes: Vec<String>,
) -> sedcoord_metrics::Result<Report> {
    let bootstrap =
        args.bootstrap_samples().map(|count| Bootstrap::draw(truth, count, args.seed)).transpose()?;
    let options = Options { custom: args.criteria, bootstrap: bootstrap.as_ref() };
    let evaluate = |system: &System| Evaluation::new(truth, system.output(args.threshold), options);

    let evaluation = evaluate(&systems[0])?;
    let mut report = Report::new(truth, &evaluation, notes);
    match systems[0].output(args.threshold) {
        Output::Frames { frames, .. } if args.best_thresholds => report.add_best_thresholds(truth, frames)?,
        Output::Detections { for_f1: None, .. } => {
            note(&format!(
                "note: no F1 scores, because no table's name ends in the threshold {}",
                args.threshold
            ));
        }
        _ => {}
    }
    if args.curves {
        report.add_curves(truth, &evaluation);
    }
    if bootstrap.is_some() {
        report.intervals = Some(evaluation.intervals());
    }
    if let Some(other) = systems.get(1) {
        report.add_comparison(&evaluation, &evaluate(other)?);
    }
    Ok(report)
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("results hold only numbers, text and maps keyed by text")
}
