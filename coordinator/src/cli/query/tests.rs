//! In the lab a larger GRU validates better, tests worse and costs more.

use std::collections::HashMap;
use std::path::Path;

use clap::Parser;
use sedcoord_sweep::Sweep;
use serde_json::{Value, json};

use super::*;
use crate::BadInput;
use crate::results::Document;
use crate::testing::Lab;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    query: Query,
    #[command(flatten)]
    format: ResultsFormat,
}

const SWEEP: &str = "seeds = [0, 2]
    space = { 'model.gru_hidden' = [32, 128], 'augment.mixup' = ['off', 'soft'] }
    variants = [{ name = 'plain', search = false, model.gru_hidden = 64 }, { name = 'searched' }]";

fn ask(sweep: &str, options: &str) -> anyhow::Result<String> {
    let mut lab = Lab::with_gpu();
    lab.submit("a", sweep);
    lab.run();
    let Options { query, format } =
        Options::try_parse_from(["results"].into_iter().chain(options.split(' ')))?;
    let mut results = lab.summary("a");
    Ok(match query.answer(&mut results, format)? {
        Answer::Text(text) => text,
        Answer::Json { groups } => {
            json!(WithGroups { document: Document::new(&results, std::iter::empty()), groups }).to_string()
        }
    })
}

/// `plain` is 0.
fn trials(options: &str) -> Vec<u32> {
    let results: Results = serde_json::from_str(&ask(SWEEP, &format!("--json {options}")).unwrap()).unwrap();
    results.summary.iter().map(|trial| if trial.variant == "plain" { 0 } else { trial.trial }).collect()
}

#[test]
fn any_setting_filters_whether_or_not_it_was_searched() {
    assert_eq!(trials("--filter gru_hidden>=64"), [3, 4, 0]);
    assert_eq!(trials("--filter model.gru_hidden<128 --filter Mixup=SOFT"), [0, 2]);
    assert_eq!(trials("--filter lr=1e-3 --filter train.batch=[12,12,24] --filter variant!=searched"), [0]);
    assert_eq!(trials("--filter dev_test.student.psds1>0.5 --filter state=succeeded"), [1, 2]);
    assert!(trials("--filter lr>.5").is_empty());
}

#[test]
fn scores_sort_from_the_highest_and_the_rest_from_the_lowest() {
    assert_eq!(trials("--sort dev_test.student.psds1"), [1, 2, 0, 3, 4]);
    assert_eq!(trials("--sort mixup,inference_joules"), [1, 3, 2, 0, 4]);
    assert_eq!(trials("--sort mixup,inference_joules --reverse"), [4, 0, 2, 3, 1]);
}

#[test]
fn a_column_that_is_unknown_or_unclear_is_bad_input() {
    let cases = [
        ("--sort dropuot", "the nearest column is `model.dropout`"),
        ("--group-by psds1", "could be any of: tests.dev_test.student.psds1, "),
        ("--filter lr=0,001", "`train.lr` is a number"),
    ];
    for (options, cause) in cases {
        let error = ask(SWEEP, options).unwrap_err();
        assert!(error.is::<BadInput>() && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_group_counts_each_trial_once() {
    let groups =
        serde_json::from_str::<Value>(&ask(SWEEP, "--group-by mixup --json").unwrap()).unwrap()["groups"]
            .take();
    assert_eq!(
        [&groups[0]["values"], &groups[0]["best_trial"]],
        [&json!({"augment.mixup": "off"}), &json!("searched-t3")]
    );
    assert_eq!([&groups[0]["score"]["mean"], &groups[1]["score"]["count"]], [&json!(1.625), &json!(3)]);
    let csv = ask(SWEEP, "--group-by variant --csv").unwrap();
    assert!(csv.lines().nth(2).unwrap().starts_with("plain,1,1,1.5,,plain-t1,1.5,1.414"), "{csv}");
    assert!(ask(SWEEP, "--group-by variant").unwrap().contains("searched-t3"));
}

#[test]
fn csv_keeps_numbers_whole_and_formulas_as_text() {
    let csv = ask("space.'data.root' = ['=1+1,\"x\"']\nspace.'train.lr' = [0.123456789]", "--csv").unwrap();
    let rows: Vec<HashMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().collect::<Result<_, _>>().unwrap();
    let cells =
        ["data.root", "train.lr", "score", "score_sd", "tests.dev_test.teacher.psds1", "inference_joules"];
    assert_eq!(
        cells.map(|column| &rows[0][column]),
        ["'=1+1,\"x\"", "0.123456789", "43.0", "", "0.125", "0.3"]
    );
}

#[test]
fn the_best_trial_s_file_trains_nothing_new_from_any_folder() {
    let sweep = format!(
        "extractors.ast.weights = 'w'\nembedding = {{ extractor = 'ast', fusion = 'frame' }}\n{SWEEP}"
    );
    let read = |text: &str, path: &str| Sweep::parse(text, Path::new(path)).unwrap();
    let all = read(&format!("name = 'a'\ndata.root = 'data'\n{sweep}"), "/lab/sweep.toml");
    for (options, index) in [("--best", 3), ("--best --filter gru_hidden<100", 0)] {
        let best = read(&ask(&sweep, options).unwrap(), "/elsewhere/best.toml");
        assert_eq!((best.name.as_str(), &best.seeds, best.trials().len()), ("a-best", &all.seeds, 1));
        assert_eq!(best.trials()[0].settings, all.trials()[index].settings);
    }
    assert!(ask(SWEEP, "--best --filter lr=7").is_err());
}

#[test]
fn the_front_goes_by_the_ratio_to_the_baseline_whatever_the_clips_length() {
    let sweep = "space = { 'features.clip_seconds' = [5, 10], 'model.gru_hidden' = [64, 128] }";
    let results: Results = serde_json::from_str(&ask(sweep, "--front --json").unwrap()).unwrap();
    assert_eq!(Vec::from_iter(results.summary.iter().map(|trial| trial.trial)), [2, 4, 1, 3]);
}

#[test]
fn a_lead_is_tested_only_against_trials_with_the_same_validation_data() {
    let sweep = "seeds = [0, 2]\nspace = { 'data.root' = ['a', 'b'], 'model.gru_hidden' = [128, 64] }";
    let results: Results = serde_json::from_str(&ask(sweep, "--json").unwrap()).unwrap();
    let tested = results.summary.iter().filter_map(|trial| Some((trial.trial, trial.p_against_best?)));
    // SciPy's ttest_ind([1, 3], [0.5, 2.5]).
    assert!(matches!(Vec::from_iter(tested)[..], [(2, p)] if (p - 0.757_464).abs() < 1e-6));
    assert!(
        results.warnings[0].contains("default-t1 and default-t3, were scored on different validation data")
    );
}
