//! What happens within jobs, seen through `coord run`.

use std::fmt::Write as _;
use std::fs;

use sedcoord_tests::{Home, Tensors, ended_with, json, number, succeeded};
use serde_json::Value;

fn run(home: &Home, name: &str) -> Value {
    json(&succeeded(home.coord(&format!("run {name}.toml --json"))))["jobs"].take()
}

fn read_text(path: &Value) -> String {
    fs::read_to_string(path.as_str().unwrap()).unwrap()
}

#[test]
fn a_diverging_job_fails_and_says_so_while_the_other_finishes() {
    let home = Home::with_sounds();
    home.write_sweep(
        "rates",
        "",
        "epochs = 2\n[[variants]]\nname = \"wild\"\ntrain.lr = 1e30\n[[variants]]\nname = \"calm\"\n",
    );
    let results = json(&ended_with(1, home.coord("run rates.toml --json")).0);
    let (wild, calm) = (&results["jobs"][0], &results["jobs"][1]);
    assert!(
        wild["state"] == "failed" && wild["attempts"] == 1 && wild["error"].as_str().unwrap().contains("NaN"),
        "{wild}"
    );
    assert!(number(&wild["energy"]["total_joules"]) > 0.0);
    assert!(
        calm["state"] == "succeeded" && calm["tests"]["dev_test"]["student"]["psds2"].is_number(),
        "{calm}"
    );
}

#[test]
fn the_best_epoch_is_kept_under_the_recipes_names() {
    let home = Home::with_sounds();
    home.write_sweep(
        "best",
        "seeds = [1, 2]\n",
        "epochs = 5\nvalidate_every = 2\nselect = { metric = \"psds2\", network = \"teacher\" }\n",
    );
    let jobs = run(&home, "best");
    let curve: Vec<Value> = read_text(&jobs[0]["curve"]).lines().map(json).collect();
    assert_eq!(
        curve.iter().map(|epoch| epoch["objective"].is_number()).collect::<Vec<_>>(),
        [false, true, false, true, true]
    );
    let best = curve.iter().filter_map(|epoch| epoch["objective"].as_f64()).fold(0.0, f64::max);
    assert_eq!(number(&curve[number(&jobs[0]["best_epoch"]) as usize - 1]["objective"]), best);
    assert_eq!([&jobs[0]["objective"], &jobs[0]["validation"]["teacher"]["psds2"]].map(number), [best; 2]);

    let model = Tensors::at(&jobs[0]["model"]);
    assert_eq!(model.tensors["sed_student.cnn.cnn.conv1.weight"].0, [16, 16, 3, 3]);
    assert_eq!(model.tensors["sed_teacher.rnn.rnn.weight_hh_l0_reverse"].0, [48, 16]);
    assert_eq!(model.tensors.len(), 2 * (3 * 9 + 8 + 4));
    assert_eq!(json(&model.notes["classes"]).as_array().unwrap().len(), 3);
    assert!(
        !model.notes["settings"].contains(home.path("").to_str().unwrap()),
        "the model names its owner's folders"
    );
    assert!(model.tensors != Tensors::at(&jobs[1]["model"]).tensors, "two seeds gave one model");
}

/// Writes a job's stored student scores as the folder of tables that `coord score` reads.
fn write_score_tables(home: &Home, scores: &Tensors) {
    let [classes, clips] =
        ["classes", "clips"].map(|key| serde_json::from_str::<Vec<String>>(&scores.notes[key]).unwrap());
    let (values, times) =
        (scores.values("student", f32::from_le_bytes), scores.values("times", f64::from_le_bytes));
    let mut rows = times.chunks(2).zip(values.chunks(classes.len()));
    fs::create_dir(home.path("tables")).unwrap();
    for (clip, frames) in clips.iter().zip(scores.values("frames", i64::from_le_bytes)) {
        let mut table = format!("onset\toffset\t{}\n", classes.join("\t"));
        for (times, values) in rows.by_ref().take(frames as usize) {
            let cells: Vec<String> = times
                .iter()
                .copied()
                .chain(values.iter().map(|&value| value.into()))
                .map(|cell| cell.to_string())
                .collect();
            writeln!(table, "{}", cells.join("\t")).unwrap();
        }
        fs::write(home.path("tables").join(clip).with_extension("tsv"), table).unwrap();
    }
}

#[test]
fn new_test_sets_only_evaluate_and_coord_score_gives_the_jobs_numbers() {
    let home = Home::with_sounds();
    home.write_sweep("sets", "", "epochs = 6\n");
    let before = run(&home, "sets")[0].take();

    home.synth(
        "long",
        "--seed 2 --clip-seconds 3.5 --strong 1 --weak 1 --unlabeled 5 --validation 1 --test 20",
    );
    let sets = r#"epochs = 6
        [data.tests.long]
        audio = "long/audio/validation/validation"
        labels = "long/metadata/validation/validation.tsv"
        [data.tests.blind]
        audio = "long/audio/train/unlabel_in_domain"
    "#;
    home.write_sweep("sets", "", sets);
    let job = run(&home, "sets")[0].take();
    assert_eq!(
        (&job["model"], &job["attempts"], &job["tests"]["dev_test"]),
        (&before["model"], &1.into(), &before["tests"]["dev_test"])
    );

    let (long, blind) = (&job["tests"]["long"], &job["tests"]["blind"]);
    assert!(
        blind["student"].is_null() && blind["clips"] == 5 && number(&blind["inference_joules"]) > 0.0,
        "{blind}"
    );
    assert_eq!(Tensors::at(&blind["scores"]).tensors["frames"].0, [5]);
    // Each of the 20 clips of 3.5 s has six windows of 1 s, which overlap by half.
    assert!(long["windows"] == 120 && number(&long["student"]["psds2"]) > 0.1, "{long}");
    write_score_tables(&home, &Tensors::at(&long["scores"]));
    let truth = "--truth long/metadata/validation/validation.tsv --durations long/metadata/validation/validation_durations.tsv";
    let scored = json(&succeeded(home.coord(&format!("score {truth} --scores tables --median 7 --json"))));
    for metric in ["psds1", "psds2", "psds1_op", "psds2_op", "intersection_f1", "collar_f1", "segment_f1"] {
        assert!((number(&scored[metric]) - number(&long["student"][metric])).abs() < 1e-12, "{metric}");
    }
}

#[test]
fn post_processing_is_tuned_on_validation_data_and_reported_beside_the_median() {
    let home = Home::with_sounds();
    home.write_sweep(
        "tuning",
        "",
        "epochs = 4\n[space]\n\"postprocess.tune\" = [\"none\", \"median\", \"csebb\"]\n",
    );
    let jobs = run(&home, "tuning");
    let student = |job: usize| &jobs[job]["tests"]["dev_test"]["student"];
    assert!(student(0).get("tuned").is_none());
    for job in [1, 2] {
        let (tested, validated) = (&student(job)["tuned"], &jobs[job]["validation"]["student"]["tuned"]);
        assert_eq!(student(job)["psds1"], student(0)["psds1"]);
        assert!(
            tested["postprocess"].is_object() && tested["postprocess"] == validated["postprocess"],
            "{tested}"
        );
        assert!(number(&tested["ew_psds1"]) >= number(&tested["psds1"]));
    }
    assert!(succeeded(home.coord("results tuning --state runs/tuning")).contains("tuned"));
}

#[test]
fn audioset_strong_joins_the_strong_pool_only_when_asked() {
    let home = Home::with_sounds();
    home.synth(
        "more",
        "--seed 3 --clip-seconds 1 --strong 30 --weak 1 --unlabeled 1 --validation 1 --test 1",
    );
    // Under their own names they would pass for dev-test's clips, and be left out.
    let (from, to) = (
        home.path("more/audio/train/synthetic21_train/soundscapes"),
        home.path("sounds/audio/train/strong_label_real"),
    );
    fs::create_dir(&to).unwrap();
    for clip in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::rename(clip.path(), to.join(format!("Y{}", clip.file_name().display()))).unwrap();
    }
    let table =
        fs::read_to_string(home.path("more/metadata/train/synthetic21_train/soundscapes.tsv")).unwrap();
    fs::write(home.path("sounds/metadata/train/audioset_strong.tsv"), table.trim_end().replace('\n', "\nY"))
        .unwrap();
    home.write_sweep("real", "", "epochs = 1\n[space]\n\"data.audioset_strong\" = [false, true]\n");
    let jobs = run(&home, "real");
    assert!(Tensors::at(&jobs[0]["model"]).tensors != Tensors::at(&jobs[1]["model"]).tensors);
}
