//! Models that cross between sedcoord and the recipe's network in PyTorch.

use std::fs;
use std::path::Path;
use std::process::Command;

use sedcoord_tests::{Home, ended_with, json, number, succeeded};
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
    let ours = Vec::from_iter(rows(home, "out/clip.tsv").into_iter().flat_map(|row| row.into_iter().skip(2)));
    let errors =
        ours.iter().zip(expected.as_array().unwrap()).map(|(ours, theirs)| (ours - number(theirs)).abs());
    let largest = errors.fold(0.0, f64::max);
    assert!(ours.len() == 1560 && largest < 1e-3, "{options}: {largest}");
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
        ("fusing.pt", "--extractor"),
        (&format!("fusing.pt {extractor}"), "--fusion"),
    ] {
        let (stdout, stderr) = ended_with(2, home.coord(&format!("predict {options} clip.wav")));
        assert!(stdout.is_empty() && stderr.contains(words), "{options}: {stderr}");
    }
}
