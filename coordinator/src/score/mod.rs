//! `coord score`: scores anyone's output. It needs no server and no libtorch.

mod args;
mod report;
mod saved;
mod stored;
mod text;

use std::path::Path;

use sedcoord_metrics::files::{ClassChoice, Durations, Inputs, Request, Source, System};
use sedcoord_metrics::{Bootstrap, Criteria, Error, Evaluation, Options, Output, Truth, TuneMethod};
use sedcoord_sweep::Network;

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
    let recordings = args.audio.as_deref().map(sedcoord_data::recordings_in).transpose()?;
    let measure = |path: &Path| {
        sedcoord_audio::probe(path).map(|info| info.seconds()).map_err(|error| error.to_string())
    };
    let durations = match (&args.durations, &recordings) {
        (Some(table), _) => Durations::Table(table),
        (None, Some(recordings)) => Durations::Measured { recordings, measure: &measure },
        (None, None) => unreachable!("clap requires one of the two"),
    };
    let network = args.network.map(Network::from).unwrap_or_default();
    let read_stored = move |path: &Path| stored::read(path, network);
    let systems = args.systems(&read_stored);
    if let Some(path) = args.detections.as_deref().filter(|path| stored::is_stored(path)) {
        return Err(Error::Invalid(format!(
            "{} holds frame scores, not detections; give it as --scores",
            path.display()
        )));
    }
    let has_stored = systems.iter().any(|system| matches!(system, Source::Stored(..)));
    if args.network.is_some() && !has_stored {
        return Err(Error::Invalid(
            "--network chooses within a scores.safetensors, and --scores names none".into(),
        ));
    }
    let options = args.table_options();
    let mut inputs = Inputs::read(Request {
        truth_options: options.truth,
        detection_options: options.detections,
        classes: ClassChoice { classes: &args.classes, merge: &args.merge },
        threshold: args.threshold,
        drop_eventless_clips: args.drop_eventless_clips,
        ..Request::new(&args.truth, durations, &systems)
    })?;
    if has_stored && args.network.is_none() {
        inputs.notes.push("these are the student's scores; --network teacher gives the teacher's".into());
    }
    Ok(inputs)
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
    let evaluate = |system: &System| Evaluation::new(truth, system.output(args.threshold()), options);

    let evaluation = evaluate(&systems[0])?;
    let mut report = Report::new(truth, &evaluation, notes);
    match systems[0].output(args.threshold()) {
        Output::Frames { frames, .. } | Output::Ranked { frames, .. } if args.best_thresholds => {
            report.add_best_thresholds(truth, frames)?;
        }
        Output::Detections { .. } if args.best_thresholds => {
            return Err(Error::Invalid(
                "--best-thresholds needs frame scores, or detections with a confidence".into(),
            ));
        }
        Output::Detections { for_f1: None, .. } => {
            note(&format!(
                "note: no F1 scores, because no table's name ends in the threshold {}; choose one with --threshold",
                args.threshold()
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
