//! Sweeps that go well.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use crate::site::{Process, Site, expect, expect_json};
use crate::stand_in;

const TWO_SIZES: &str = "seeds = [42, 43]\nspace = { 'model.gru_hidden' = [128, 96] }";

pub fn metrics_equal_the_results_and_submitting_again_trains_nothing() {
    let site = Site::new(TWO_SIZES);
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu,cpu --threads 7"));
    let results = expect_json(0, site.ask(&server, "submit s.toml --wait --json"));
    assert_eq!(["inspect", "meter", "train", "evaluate"].map(|kind| site.begun(kind)), [1, 2, 4, 8]);

    let samples = server.scrape();
    let sum = |name: &str, labels: &[String]| -> f64 {
        let matches =
            |series: &str| series.starts_with(name) && labels.iter().all(|label| series.contains(label));
        samples.iter().filter(|(series, _)| matches(series)).map(|(_, value)| value).sum()
    };
    let number = |value: &Value| value.as_f64().unwrap();
    for job in results["jobs"].as_array().unwrap() {
        assert!(fs::read(job["model"].as_str().unwrap()).unwrap() == stand_in::model());
        assert_eq!(job["path"], "3 threads, cuda false \"\"");
        assert_eq!(job["last_epoch_losses"]["strong"], 0.25);
        assert!(0.0 < number(&job["energy"]["train_joules"]));
        assert!(number(&job["energy"]["train_joules"]) < number(&job["energy"]["total_joules"]));

        let (scores, inference) = (&job["tests"]["dev_test"]["teacher"], &job["inference"]);
        let weight = number(&inference["baseline_joules_per_clip"]) / number(&inference["joules_per_clip"]);
        assert_eq!(scores["ew_psds2"], number(&scores["psds2"]) * weight);
        let (trial, seed) = (format!("trial=\"{}\"", job["trial"]), format!("seed=\"{}\"", job["seed"]));
        let labels = [trial, seed, "teacher".into(), "scenario=\"2\"".into()];
        assert_eq!(scores["ew_psds2"], sum("sedcoord_ew_psds{", &labels));
        assert_eq!(scores["psds2"], sum("sedcoord_psds{", &labels));

        let unlabelled = &job["tests"]["unlabelled"];
        assert!(unlabelled["student"].is_null() && number(&unlabelled["inference_joules"]) > 0.0);
    }
    assert!(
        (sum("sedcoord_energy_joules_total", &[]) - number(&results["total_joules"]["estimated"])).abs()
            < 1e-9
    );
    assert!(
        samples.iter().all(|(series, _)| !series.contains("unlabelled") && !series.contains("power_watts"))
    );

    let again = expect_json(0, site.ask(&server, "submit s.toml --wait --json"));
    assert_eq!(["inspect", "meter", "train", "evaluate"].map(|kind| site.begun(kind)), [2, 2, 4, 8]);
    assert_eq!(again["jobs"], results["jobs"]);
    assert_eq!(expect_json(0, site.ask(&server, "results s --json")), again);
}

pub fn run_prints_a_table_and_leaves_a_private_state_that_can_be_read() {
    let site = Site::new(TWO_SIZES);
    let (table, progress) = expect(0, site.run("--devices cpu"));
    for expected in ["EW-PSDS 1", "estimated", "default-t2 model.gru_hidden=96", "0.183 ±0.000"] {
        assert!(table.contains(expected), "{table}");
    }
    assert!(progress.contains("s: 4 succeeded") && !progress.contains('\x1b'), "{progress}");
    assert_eq!(expect(0, site.coord("results s --state runs/s")).0, table);
    assert_eq!(
        expect_json(0, site.coord("status --state runs/s --json"))["sweeps"][0]["jobs"]["succeeded"],
        4
    );
    assert_private(&site.path("runs"));
    assert_private(&site.path("home"));
}

pub fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

pub fn a_dry_run_needs_no_server_and_a_waiting_sweep_says_why() {
    let site = Site::new(TWO_SIZES);
    let planned = expect_json(0, site.coord("submit s.toml --dry-run --state none --json"));
    assert_eq!([&planned["jobs"][3]["id"], &planned["jobs"][3]["state"]], ["s-default-t2-s43", "queued"]);
    assert!(expect(0, site.coord("submit s.toml --dry-run --state none")).0.ends_with("2 trials, 4 jobs\n"));

    let server = site.serve("127.0.0.1:0");
    expect(0, site.ask(&server, "submit s.toml"));
    assert!(expect(0, site.ask(&server, "status s")).0.contains("no worker is registered"));
    let samples = server.scrape();
    assert!(samples.contains(&("sedcoord_queued_tasks{sweep=\"s\"}".into(), 1.0)), "{samples:?}");
    assert!(samples.iter().all(|(series, _)| !series.contains("psds") && !series.contains("joules")));
}

pub fn a_gpu_is_shown_to_its_rank_alone_and_an_estimate_is_labelled() {
    let job = &expect_json(0, Site::new("").run("--devices cuda:1 --json"))["jobs"][0];
    assert!(job["path"].as_str().unwrap().ends_with("cuda true \"GPU-second\""));
    let energy = &job["energy"];
    assert_eq!(
        [&energy["source"], &energy["device"]],
        ["estimated", "Paper GPU (host CPU only, 4 W a thread)"]
    );
}

pub fn synth_makes_a_data_set_and_refuses_a_folder_in_use() {
    let site = Site::new("");
    let sizes = "--strong 2 --weak 2 --unlabeled 2 --validation 2 --test 2 --clip-seconds 1";
    assert!(expect(0, site.coord(&format!("synth made {sizes}"))).1.contains("10 clips"));
    assert!(site.path("made/audio").is_dir());
    expect(2, site.coord(&format!("synth made {sizes} --seed 1")));
}
