//! Models that cross between sedcoord and the recipe's network in PyTorch.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use sedcoord_tests::{Home, Tensors, ended_with, json, number, succeeded};
use serde_json::Value;

use crate::predict::rows;

/// Makes a data set, and copies its one test clip to `clip.wav`.
fn home_with_a_clip() -> Home {
    let home = Home::empty();
    succeeded(home.coord("synth sounds --seed 1 --strong 12 --weak 1 --unlabeled 1 --validation 3 --test 1"));
    let clip =
        fs::read_dir(home.path("sounds/audio/validation/validation")).unwrap().next().unwrap().unwrap();
    fs::copy(clip.path(), home.path("clip.wav")).unwrap();
    home
}

/// PyTorch's frame scores on `clip.wav`, by network.
fn pytorch(home: &Home, model: Option<&str>) -> Value {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut python = Command::new(std::env::var_os("SEDCOORD_PYTHON").unwrap_or("python3".into()));
    python.arg("-B").arg(tests.join("tests/end_to_end/recipe_peer.py")).arg(tests.join("../../shared/peers"));
    json(&succeeded(python.arg("clip.wav").args(model).current_dir(home.path("")).output().unwrap()))
}

#[track_caller]
fn assert_predicts(home: &Home, options: &str, expected: &Value) {
    succeeded(home.coord(&format!("predict {options} clip.wav --scores out --precision f32")));
    assert_alike(
        rows(home, "out/clip.tsv").into_iter().flat_map(|row| row.into_iter().skip(2)).collect(),
        expected,
    );
}

#[track_caller]
fn assert_alike(ours: Vec<f64>, expected: &Value) {
    let errors =
        ours.iter().zip(expected.as_array().unwrap()).map(|(ours, theirs)| (ours - number(theirs)).abs());
    let largest = errors.fold(0.0, f64::max);
    assert!(ours.len() == 1560 && largest < 1e-3, "{} scores, up to {largest} apart", ours.len());
}

#[test]
#[ignore = "needs ../shared"]
fn the_recipes_files_give_pytorchs_scores_or_a_reason() {
    let home = home_with_a_clip();
    let expected = pytorch(&home, None);
    let extractor = "--extractor torchscript --weights spectra.pt";
    assert_predicts(&home, "usual.ckpt", &expected["student"]);
    assert_predicts(&home, "usual.ckpt --network teacher", &expected["teacher"]);
    assert_predicts(&home, "signed.ckpt --signed-input true", &expected["signed"]);
    assert_predicts(&home, &format!("fusing.pt {extractor} --fusion pool1d"), &expected["fusing"]);
    assert!(!home.path("unpickled").exists());
    for (options, words) in [
        ("signed.ckpt", "--signed-input"),
        ("standardised.ckpt", "scaler.normtype"),
        ("spectra.pt", "a TorchScript program"),
        ("clip.wav", "an audio file"),
        ("fusing.pt", "--extractor"),
        (&format!("fusing.pt {extractor}"), "--fusion"),
    ] {
        let (stdout, stderr) = ended_with(2, home.coord(&format!("predict {options} clip.wav")));
        assert!(stdout.is_empty() && stderr.contains(words), "{options}: {stderr}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_checkpoint_is_evaluated_on_a_test_set_alone_and_an_exported_model_runs_in_pytorch() {
    let home = home_with_a_clip();
    let original = pytorch(&home, None);
    let table =
        fs::read_to_string(home.path("sounds/metadata/train/synthetic21_train/soundscapes.tsv")).unwrap();
    let classes = BTreeSet::from_iter(
        table.lines().skip(1).filter_map(|line| line.split('\t').nth(3)).filter(|label| !label.is_empty()),
    );
    // The first variant's data is what the architecture is metered on.
    let sweep = format!(
        "name = 'recipe'
        start = {{ weights = 'usual.ckpt', classes = {classes:?} }}
        train.precision = 'f32'
        [[variants]]
        name = 'given'
        data.tests.own.audio = 'sounds/audio/validation/validation'
        train.epochs = 0
        [[variants]]
        name = 'trained'
        data.root = 'sounds'
        train = {{ epochs = 1, steps_per_epoch = 1, batch = [2, 0, 0] }}",
        classes = Vec::from_iter(classes),
    );
    fs::write(home.path("recipe.toml"), sweep).unwrap();
    let results = json(&succeeded(home.coord("run recipe.toml --state state --json")));
    let (given, trained) = (&results["jobs"][0], &results["jobs"][1]);
    assert!(given["objective"].is_null() && results["summary"][1]["rank"].is_null(), "{given}");
    succeeded(home.coord("export recipe --state state --out exported"));
    let exported = pytorch(&home, Some("exported"));
    for network in ["student", "teacher"] {
        let evaluated = |test: &Value| {
            Tensors::at(&test["scores"]).values(network, f32::from_le_bytes).into_iter().map(f64::from)
        };
        assert_alike(evaluated(&given["tests"]["own"]).collect(), &original[network]);
        assert_alike(evaluated(&trained["tests"]["dev_test"]).collect(), &exported[format!("sed_{network}")]);
    }
    assert_ne!(original["student"], exported["sed_student"]);
}
