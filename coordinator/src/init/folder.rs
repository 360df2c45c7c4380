//! A sweep file that fits a folder of data.

use std::path::Path;

use sedcoord_data::{Checker, Report, discover};
use sedcoord_sweep::{Data, Missing, Settings, Sweep};
use sedcoord_tables::Options;
use serde_json::json;

use super::Draft;

/// The recipe's schedule is counted in epochs, so with fewer steps in one it would end before much is learnt.
const FEWEST_STEPS: u32 = 20;

/// Drafts the file at `path` for the data in `folder`. Both are absolute.
pub fn from_folder(
    folder: &Path,
    path: &Path,
    options: &Options,
    checker: &mut Checker,
) -> sedcoord_data::Result<Draft> {
    let mut blank = Draft::new(path, &folder.file_name().unwrap_or_default().to_string_lossy());
    blank.head("Written by `coord init`. A key after a `#` is a suggestion; whatever is not set is as in the DCASE 2022 recipe.");
    blank.suggest("seeds", json!([42, 43, 44]), "every trial runs once with each");
    let mut attempt = |data: &Data| {
        let mut draft = blank.clone();
        draft.set_data(data);
        // Whoever loads the file will be told what is wrong with it.
        let settings =
            Sweep::parse(&draft.to_string(), path).ok().map(|sweep| sweep.trials()[0].settings.clone());
        (draft, settings.map(|settings| (checker.check(&settings, |_, _| ()), settings)))
    };

    let mut data = discover(folder, options)?;
    refuse_unused(options, &data, folder)?;
    let Some((report, _)) = attempt(&data).1 else { return Ok(attempt(&data).0) };
    if !report.missing.is_empty() {
        data.missing = Missing::Skip;
    }
    if data.root.is_none() && data.tests.is_empty() {
        let tested = Data { test_share: Data::USUAL_TEST_SHARE, ..data.clone() };
        let errors = |(_, checked): (_, Option<(Report, _)>)| {
            checked.map_or(usize::MAX, |(report, _)| report.errors.len())
        };
        // A few recordings may not stretch to a test set.
        if errors(attempt(&tested)) <= errors(attempt(&data)) {
            data = tested;
        }
    }
    let (mut draft, checked) = attempt(&data);
    if let Some((report, settings)) = checked {
        fit(&mut draft, &report, &settings);
    }
    Ok(draft)
}

/// An option that no set has taken is a slip, or was meant for a table that was not found.
fn refuse_unused(options: &Options, data: &Data, folder: &Path) -> sedcoord_tables::Result<()> {
    let mut unused = options.clone();
    for source in data.sources() {
        let mut taken = source.options();
        for (unused, taken) in unused.columns_mut().into_iter().zip(taken.columns_mut()) {
            unused.take_if(|_| taken.is_some());
        }
        unused.default_label.take_if(|_| taken.default_label.is_some());
    }
    let column = unused.columns_mut().into_iter().find_map(Option::take);
    let cause = match column {
        Some(column) => format!("found no table of labels with a column named {column:?}"),
        None if unused.default_label.is_some() => "found no table that --default-label could apply to".into(),
        None => return Ok(()),
    };
    Err(sedcoord_tables::Error::in_file(folder, cause))
}

/// Adds the settings that the data calls for, and suggests those that are most often changed.
fn fit(draft: &mut Draft, report: &Report, Settings { features, train, model, .. }: &Settings) {
    if let [first, rest @ ..] = &report.classes[..] {
        draft.suggest("data.classes", report.classes.clone(), "detect only some of the labels");
        let pair = Vec::from_iter([first].into_iter().chain(rest.first()));
        draft.suggest("data.merge", json!({ "Either": pair }), "make several labels one class");
    }
    let longest = report.sets.iter().map(|set| set.longest_seconds).fold(0.0, f64::max);
    if longest > 0.0 && longest < features.clip_seconds - 1.0 {
        draft.set(
            "features.clip_seconds",
            (longest - 0.01).ceil().max(1.0) as u64,
            "the window that the network sees; no recording is longer",
        );
    }
    draft.suggest(
        "features.clip_seconds",
        features.clip_seconds,
        "the window that the network sees; longer recordings make several",
    );
    let rates = || report.sets.iter().flat_map(|set| set.sample_rates.iter().copied());
    let heard = format!("the default of {} hears nothing above {} Hz", features.sample_rate, features.f_max);
    if let Some(rate) = rates().max().filter(|&rate| rate > features.sample_rate) {
        draft.suggest("features.sample_rate", rate, &heard);
    }

    draft.suggest("train.epochs", train.epochs, "");
    draft.suggest("train.warmup_epochs", train.warmup_epochs, "by default a quarter of the epochs");
    let steps = report.epoch_steps(train);
    if steps < FEWEST_STEPS {
        draft.set(
            "train.steps_per_epoch",
            FEWEST_STEPS,
            &format!("one pass over the data would be only {steps}"),
        );
    }
    draft.suggest("train.batch", json!(train.batch), "strong, weak and unlabeled rows");
    draft.suggest("train.lr", train.lr, "");
    draft.suggest("model.channels", json!(model.channels), "");
    draft.suggest("space.\"model.dropout\"", json!([0.2, 0.5]), "a trial for each value");
}
