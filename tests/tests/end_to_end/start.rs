//! Jobs that begin with a trained model.

use std::fs;

use sedcoord_tests::{Home, Tensors, ended_with, json, number, succeeded};
use serde_json::Value;
use tch::Tensor;

/// Runs the variants, under one name so that the architecture is metered once.
fn run(home: &Home, variants: &[(&str, &str)]) -> std::process::Output {
    let variants = variants.iter().map(|(name, keys)| format!("[[variants]]\nname = '{name}'\n{keys}\n"));
    home.write_sweep("old", "", &format!("epochs = 5\n{}", String::from_iter(variants)));
    home.coord("run old.toml --json")
}

fn jobs(output: std::process::Output) -> Value {
    json(&succeeded(output))["jobs"].take()
}

#[test]
fn a_model_is_evaluated_or_trained_further_whatever_the_order_of_its_classes() {
    let home = Home::with_sounds();
    let trained = jobs(run(&home, &[("first", "")]))[0].take();
    let model = trained["model"].as_str().unwrap();
    fs::copy(model, home.path("ours.safetensors")).unwrap();
    let classes = json(&Tensors::at(&trained["model"]).notes["classes"]);
    let reorder = |(name, tensor): (String, Tensor)| {
        let rows = Tensor::from_slice(&[2i64, 0, 1]);
        (
            format!("state_dict.{name}"),
            if name.contains(".dense") { tensor.index_select(0, &rows) } else { tensor },
        )
    };
    let tensors = Vec::from_iter(Tensor::read_safetensors(model).unwrap().into_iter().map(reorder));
    Tensor::write_safetensors(&tensors, home.path("theirs.pt")).unwrap();
    let names = |first: &Value| format!("[{first}, {}, {}]", classes[0], classes[1]).to_uppercase();
    let theirs = format!("start = {{ weights = 'theirs.pt', classes = {} }}\n", names(&classes[2]));
    let lacking = format!("start = {{ weights = 'theirs.pt', classes = {} }}\n", names(&"Other".into()));
    let (ours, briefly) =
        ("start.weights = 'ours.safetensors'\n", "train = { epochs = 1, steps_per_epoch = 2, lr = 1e-5 }");

    let variants = [
        ("ours", format!("{ours}train.epochs = 0")),
        ("theirs", format!("{theirs}train.epochs = 0")),
        ("further", format!("{theirs}{briefly}")),
        ("afresh", briefly.into()),
        ("partly", format!("{lacking}{briefly}")),
    ];
    let variants = variants.each_ref().map(|(name, keys)| (*name, keys.as_str()));
    let results = json(&succeeded(run(&home, &variants)));
    let first = &results["jobs"];
    for job in [&first[0], &first[1]] {
        assert_eq!(job["tests"]["dev_test"]["teacher"], trained["tests"]["dev_test"]["teacher"]);
        assert_eq!(job["tests"]["dev_test"]["student"], trained["tests"]["dev_test"]["student"]);
        assert!(
            (number(&job["objective"]) - number(&trained["objective"])).abs() < 1e-9
                && job["best_epoch"] == 0
        );
    }
    let psds = |job: &Value| number(&job["tests"]["dev_test"]["student"]["psds2"]);
    assert!(psds(&first[2]) > psds(&first[3]) + 0.2, "{} and {}", psds(&first[2]), psds(&first[3]));
    assert!(results["warnings"].to_string().contains("start untrained"));
    assert!(!Tensors::at(&first[2]["model"]).notes["settings"].contains("theirs.pt"));

    // The weights' contents are part of the job's identity, and their path is not.
    fs::rename(home.path("ours.safetensors"), home.path("moved")).unwrap();
    let moved = [("ours", "start.weights = 'moved'\ntrain.epochs = 0")];
    assert_eq!(jobs(run(&home, &moved))[0]["model"], first[0]["model"]);
    fs::copy(first[3]["model"].as_str().unwrap(), home.path("moved")).unwrap();
    assert_eq!(psds(&jobs(run(&home, &moved))[0]), psds(&first[3]));

    for (keys, words) in [
        ("start.weights = 'moved'\nfeatures.hop = 128", "features.hop = 256"),
        ("start.weights = 'theirs.pt'", "name them in order with `start.classes`"),
        (&format!("{theirs}model.gru_hidden = 8"), "model.gru_hidden = 16"),
        (&format!("{lacking}train.epochs = 0"), "no output for"),
        ("start.weights = 'absent.ckpt'", "absent.ckpt"),
        ("train.epochs = 0", "start.weights"),
    ] {
        let (_, stderr) = ended_with(2, run(&home, &[("bad", keys)]));
        assert!(stderr.contains(words), "{keys}: {stderr}");
    }
}

#[test]
fn a_model_is_tuned_on_fewer_classes_but_never_tested_on_what_its_ancestors_saw() {
    let home = Home::empty();
    home.synth(
        "sounds",
        "--seed 1 --clip-seconds 1 --strong 40 --weak 4 --unlabeled 4 --validation 4 --test 4",
    );
    let run = |keys: &str| {
        let head =
            format!("data.validation = []\ndata.test_share = 0.25\ndata.validation_share = 0.2\n{keys}\n");
        home.write_sweep("tuning", &head, "epochs = 1\n");
        home.coord("run tuning.toml --json")
    };
    let keep = |output, name: &str| {
        let results = json(&succeeded(output));
        let warnings = results["warnings"].to_string();
        assert!(!warnings.contains("held out") && !warnings.contains("starting weights"), "{warnings}");
        fs::copy(results["jobs"][0]["model"].as_str().unwrap(), home.path(name)).unwrap();
    };
    keep(run(""), "parent");
    keep(
        run(
            "start.weights = 'parent'\ndata.classes = ['hiss']\ndata.unlabeled.audio = 'sounds/audio/train/weak'",
        ),
        "child",
    );

    let only_the_parent_saw = "data.tests.old.audio = 'sounds/audio/train/unlabel_in_domain'";
    let (_, stderr) = ended_with(
        2,
        run(&format!(
            "start.weights = 'child'\ndata.classes = ['hiss']\ndata.unlabeled.audio = 'sounds/audio/train/weak'\n{only_the_parent_saw}"
        )),
    );
    assert!(
        stderr.contains("child: the starting model, or one that it started from")
            && stderr.contains("4 of the 4 clips"),
        "{stderr}"
    );
}
