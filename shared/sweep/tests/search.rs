//! Ranges, and the `[search]` table.

use std::collections::BTreeSet;
use std::path::Path;

use sedcoord_search::{Outcome, Past};
use sedcoord_sweep::{Error, SelectMetric, Sweep, Trial};
use serde_json::json;

const RANDOM: &str = "search = { method = 'random', trials = 64 }";

/// `rest` starts on line 3.
fn parse(rest: &str) -> Result<Sweep, Error> {
    Sweep::parse(&format!("name = 'a'\ndata.root = 'desed'\n{rest}"), Path::new("/lab/sweep.toml"))
}

fn values(sweep: &Sweep, key: &str) -> Vec<serde_json::Value> {
    sweep.trials().iter().map(|trial| trial.params[key].clone()).collect()
}

#[test]
fn a_range_gives_whole_numbers_only_where_the_setting_needs_them() {
    let sweep = parse(&format!(
        "{RANDOM}\n[space]\n'train.lr' = {{ log_uniform = [1e-5, 1e-1] }}\ntrain.consistency_weight.uniform = [0, 2]
        'model.gru_layers' = {{ uniform = [1, 4] }}\n'train.steps_per_epoch' = {{ log_uniform = [1, 1e3] }}
        'postprocess.median' = {{ uniform = [1, 9], step = 2 }}"
    ))
    .unwrap();
    let count = |test: fn(&Trial) -> bool| sweep.trials().iter().filter(|trial| test(trial)).count();
    assert_eq!(count(|trial| trial.settings.train.lr < 1e-4), 16);
    assert_eq!(count(|trial| trial.settings.train.consistency_weight.fract() != 0.0), 64);
    assert_eq!(count(|trial| trial.settings.model.gru_layers == 4), 16);
    assert_eq!(count(|trial| trial.params["train.lr"] == trial.settings.train.lr), 64);
    let medians = values(&sweep, "postprocess.median").into_iter().map(|width| width.as_u64().unwrap());
    assert_eq!(BTreeSet::from_iter(medians), [1, 3, 5, 7, 9].into());
}

#[test]
fn one_classs_median_can_have_a_range() {
    let sweep = parse(&format!("{RANDOM}\nspace.'postprocess.median.Dog' = {{ uniform = [1, 4] }}")).unwrap();
    let widths = values(&sweep, "postprocess.median.Dog").into_iter().map(|width| width.as_u64().unwrap());
    assert_eq!(BTreeSet::from_iter(widths), [1, 2, 3, 4].into());
}

#[test]
fn a_grid_can_step_through_a_range() {
    let sweep = parse("space.'model.dropout' = { uniform = [0, 0.3], step = 0.1 }").unwrap();
    assert_eq!(json!(values(&sweep, "model.dropout")), json!([0.0, 0.1, 0.2, 0.3]));
}

#[test]
fn more_trials_begin_with_the_same_ones_and_another_seed_does_not() {
    let sweep = |search: &str| {
        parse(&format!("search = {{ {search} }}\nspace.'train.lr' = {{ uniform = [0.1, 1] }}")).unwrap()
    };
    let random = sweep("method = 'random', trials = 30");
    assert_eq!(sweep("method = 'random', trials = 5").trials(), &random.trials()[..5]);
    assert_eq!(sweep("method = 'tpe', trials = 30").trials(), &random.trials()[..10]);
    assert_ne!(sweep("method = 'random', trials = 5, seed = 1").trials()[0], random.trials()[0]);
}

#[test]
fn tpe_passes_over_settings_that_do_not_go_together_and_ends_with_its_space() {
    let sweep = parse(
        "search = { method = 'tpe', trials = 99, objective = 'psds2' }
        data.validation = { audio = 'v', labels = 'v.tsv' }
        space = { 'features.n_fft' = [256, 512, 1024], 'features.hop' = [256, 512, 1024], 'data.root' = ['~/a', 'b', 'c'] }
        variants = [{ name = 'fixed', search = false }, { name = 'searched' }]",
    );
    let sweep: Sweep = serde_json::from_value(json!(sweep.unwrap())).unwrap();
    assert_eq!(Vec::from_iter(sweep.variants().iter().map(|variant| variant.most_trials)), [1, 27]);
    let mut trials = sweep.trials()[1..].to_vec();
    let past =
        |trial: &Trial| Past { point: trial.point.clone(), outcome: Outcome::Finished(trial.point[0]) };
    while let Some(trial) = sweep.suggest(1, &Vec::from_iter(trials.iter().map(past))) {
        assert_eq!((trial.number as usize, trial.settings.validate()), (trials.len() + 1, Ok(())));
        assert_eq!(trial.settings.train.select.metric, SelectMetric::Psds2);
        assert!(trial.settings.data.root.as_ref().unwrap().is_absolute());
        trials.push(trial);
    }
    let distinct = BTreeSet::from_iter(trials.iter().map(|trial| json!(trial.settings).to_string()));
    assert_eq!((trials.len(), distinct.len()), (18, 18));
}

#[test]
fn the_first_rung_waits_for_the_warm_up() {
    let rungs = |rest: &str| {
        let sweep =
            parse(&format!("search.early_stopping = 'asha'\nspace.'train.lr' = [1, 2]\n{rest}")).unwrap();
        sweep.search.rung_epochs(&sweep.variants()[0].rungs, &sweep.trials()[0].settings)
    };
    assert_eq!(rungs(""), [50, 63, 79, 100, 126, 159]);
    assert_eq!(rungs("train = { epochs = 90, warmup_epochs = 0 }"), [10, 14, 21, 30, 43, 62]);
    assert_eq!(rungs("train.validate_every = 30"), [60, 90, 90, 120, 150, 180]);
    assert_eq!(rungs("space.'train.warmup_epochs' = [1, 100, 500]"), [100, 126, 159]);
    assert_eq!(rungs("search.first_rung = 25\nsearch.reduction = 8"), [25, 50, 100]);
    assert!(rungs("train = { epochs = 50, warmup_epochs = 50 }").is_empty());
}

#[test]
fn mistakes_are_refused_with_their_line() {
    let ranges = [
        ("'train.lr' = { log_uniform = [0, 1] }", "must start above 0"),
        ("'train.lr' = { uniform = [2, 1] }", "from a lower number"),
        ("'train.lr' = { uniform = [1, nan] }", "from a lower number"),
        ("'train.lr' = { uniform = [1, 2, 3] }", "LOW, HIGH"),
        ("'train.lr' = { loguniform = [1, 2] }", "LOW, HIGH"),
        ("'train.lr' = { low = 1, high = 2 }", "LOW, HIGH"),
        ("'train.lr' = { uniform = [1, 2], step = 0 }", "`step` above 0"),
        ("'train.lr' = [1, 1.0]", "the same settings"),
        ("'train.rate' = { uniform = [1, 2] }", "unknown key"),
        ("'train.epochs' = { uniform = [1.5, 9] }", "whole numbers"),
        ("'model.dropout' = { uniform = [0, 1] }", "must be from 0.0 to 0.99"),
        ("'model.dropout' = [0.1, 0.2, 7]", "must be from 0.0 to 0.99"),
        ("'augment.mixup' = { uniform = [0, 1] }", "`augment.mixup`"),
    ];
    let ranges = ranges.map(|(axis, cause)| (format!("{RANDOM}\nspace.{axis}"), cause));
    let others = [
        ("\nspace.'train.lr' = { uniform = [1, 2] }", "a grid cannot cover"),
        ("[search]\ntrials = 4", "a grid tries every combination"),
        ("\nsearch.method = 'tpe'", "`search.trials` must say"),
        ("[search]\nmethod = 'bayes'", "`search.method`"),
        ("[search]\nbudget_kwh = 0", "above 0"),
        ("[search]\nbudget = 1", "`search.budget_kwh`"),
        ("search.objective = 'psds1'\ntrain.select.metric = 'psds2'", "differs from `search.objective`"),
    ];
    for (rest, cause) in ranges.into_iter().chain(others.map(|(rest, cause)| (rest.to_owned(), cause))) {
        let error = parse(&rest).unwrap_err();
        assert!(error.line == Some(4) && error.message.contains(cause), "{rest}: {error}");
    }
    let mixed = parse("search.early_stopping = 'asha'\nspace.'train.select.metric' = ['psds1', 'psds2']");
    let easier = parse("search.early_stopping = 'asha'\nspace.'data.classes' = [['Dog'], ['Dog', 'Cat']]");
    assert!(easier.unwrap_err().message.contains("different validation data"));
    assert!(mixed.unwrap_err().message.contains("different objectives"));
}
