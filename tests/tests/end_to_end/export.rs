//! A sweep's models and challenge files, from its state folder and from a coordinator.

use std::fs;

use sedcoord_tests::{Home, Tensors, ended_with, json, number, succeeded};

const TRUTH: &str = "--truth sounds/metadata/validation/validation.tsv --durations sounds/metadata/validation/validation_durations.tsv";
const SYSTEM: &str = "Ada_Lab_task4_1";

#[test]
fn exported_files_give_the_jobs_scores() {
    let home = Home::with_sounds();
    home.synth("eval", "--seed 2 --clip-seconds 1 --strong 1 --weak 1 --unlabeled 4 --validation 1 --test 1");
    let head = "seeds = [5, 6]\npostprocess.tune = 'csebb'\ndata.tests.eval.audio = 'eval/audio/train/unlabel_in_domain'\n";
    home.write_sweep("my-sweep", head, "epochs = 3\nselect.network = 'teacher'\n");
    let jobs = json(&succeeded(home.coord("run my-sweep.toml --state state --json")))["jobs"].take();
    let export = |arguments: &str| home.coord(&format!("export {arguments} --state state"));

    let record = json(&succeeded(export("my-sweep --out best.safetensors --json")));
    let best = &jobs[usize::from(number(&jobs[1]["objective"]) > number(&jobs[0]["objective"]))];
    let model = Tensors::at(&home.path("best.safetensors").to_str().into());
    assert!(record["job"] == best["id"] && model.tensors == Tensors::at(&best["model"]).tensors);
    assert_eq!(
        (&json(&model.notes["record"]), &record["origin"]["sets"]["strong"]["clips"]),
        (&record, &120.into())
    );
    assert!(
        !format!("{:?}", model.notes).contains(home.path("").to_str().unwrap()),
        "it names its owner's folders"
    );
    let events = succeeded(home.coord("predict best.safetensors sounds/audio/validation/validation"));
    fs::write(home.path("events.tsv"), events).unwrap();
    let score = |source: &str| json(&succeeded(home.coord(&format!("score {TRUTH} {source} --json"))));
    let f1 = [&score("--detections events.tsv"), &best["tests"]["dev_test"]["student"]["tuned"]]
        .map(|scores| number(&scores["segment_f1"]));
    assert!(f1[1] > 0.1 && (f1[0] - f1[1]).abs() < 0.02, "{f1:?}");

    let meta = json(&succeeded(export(&format!(
        "my-sweep-default-t1 --submission --test dev_test --out {SYSTEM} --json"
    ))));
    let mut mean = 0.0;
    for run in [1, 2] {
        let (expected, folder) =
            (&jobs[run - 1]["tests"]["dev_test"]["teacher"], format!("{SYSTEM}/{SYSTEM}_run{run}"));
        let boxes = score(&format!("--scores {folder}.output"));
        let raw = score(&format!("--scores {folder}_unprocessed.output --median 7"));
        for key in ["psds1", "psds2", "collar_f1"] {
            assert!((number(&raw[key]) - number(&expected[key])).abs() < 1e-9, "{key}");
            assert!((number(&boxes[key]) - number(&expected["tuned"][key])).abs() < 1e-9, "tuned {key}");
        }
        mean += number(&boxes["psds1"]) / 2.0;
        let energy = fs::read_to_string(
            home.path(&format!("{SYSTEM}/codecarbon/emissions_{SYSTEM}_run{run}_training.csv")),
        )
        .unwrap();
        assert!(
            energy.contains(&format!("-s{},", run + 4))
                && energy.contains(",train,")
                && !energy.contains(",infer"),
            "{energy}"
        );
    }
    assert!((number(&meta["results"]["devtest"]["desed"]["PSDS1"]) - mean).abs() < 1e-9);
    // Three blocks of 464, 2 624 and 2 624, a GRU of 3 264 and two heads of 99.
    assert_eq!(meta["system"]["complexity"]["total_parameters"], 9174);

    for (arguments, words) in [
        (&*format!("my-sweep --submission --out {SYSTEM}"), "new or empty"),
        ("my-sweep --submission --test other --out x", "give --test one of"),
        ("my-sweep-default-t1-s7 --out x", "there is no sweep, trial or job"),
        ("my-sweep --out x.ONNX", "x.ONNX is the name of an ONNX model"),
        ("my-sweep --out x.pt", "give --out x.safetensors"),
        ("my-sweep --out my-sweep.toml/x", "cannot write"),
    ] {
        let (_, stderr) = ended_with(2, export(arguments));
        assert!(stderr.contains(words) && !home.path("x").exists(), "{arguments}: {stderr}");
    }

    succeeded(home.coord("report my-sweep --state state --out local.html"));
    let server = home.serve();
    let served = |command: &str| succeeded(home.coord(&format!("{command} --coordinator {}", server.api)));
    served("report my-sweep --out served.html");
    let [local, page] =
        ["local.html", "served.html"].map(|name| fs::read_to_string(home.path(name)).unwrap());
    assert!(local == page && !page.contains("Nothing to plot"));
    served("export my-sweep --submission --out blind");
    assert_eq!(fs::read_dir(home.path("blind/blind_run2.output")).unwrap().count(), 4);
}
