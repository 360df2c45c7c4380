//! `coord serve`, a separate worker and `coord submit`.

use std::process::Stdio;

use sedcoord_tests::{Home, Running, ended_with, json, number, succeeded};

const VARIANTS: &str = r#"epochs = 10
[[variants]]
name = "tuned"
[[variants]]
name = "plain"
train.precision = "f32"
"#;

#[test]
fn a_submitted_sweep_learns_is_metered_and_is_not_trained_twice() {
    let home = Home::with_sounds();
    home.write_sweep("pair", "", VARIANTS);
    let server = home.serve();
    let at_server = |arguments: &str| format!("{arguments} --coordinator {}", server.api);
    let mut worker = home.command("coord-worker", &at_server("--devices cpu"));
    let _worker = Running(worker.stderr(Stdio::null()).spawn().unwrap());

    let results = json(&succeeded(home.coord(&at_server("submit pair.toml --wait --json"))));
    assert_eq!((&results["schema_version"], &results["state"]), (&1.into(), &"succeeded".into()));
    let exported = server.series("sedcoord_ew_psds");
    for (job, path) in results["jobs"].as_array().unwrap().iter().zip(["tuned", "plain f32"]) {
        assert!(job["path"].as_str().unwrap().starts_with(path) && job["fallback"].is_null(), "{job}");
        assert_eq!(
            (&job["energy"]["source"], &job["inference"]["source"]),
            (&"estimated".into(), &"estimated".into())
        );
        assert!(
            0.0 < number(&job["energy"]["train_joules"])
                && number(&job["energy"]["train_joules"]) < number(&job["energy"]["total_joules"])
        );
        let test = &job["tests"]["dev_test"];
        assert!(test["clips"] == 60 && number(&test["student"]["psds2"]) > 0.3, "{test}");

        let weight = number(&job["inference"]["baseline_joules_per_clip"])
            / number(&job["inference"]["joules_per_clip"]);
        assert!(weight > 1.0, "a network of a hundredth of the work used more energy than the baseline");
        for (network, metric) in ["student", "teacher"]
            .into_iter()
            .flat_map(|network| ["psds1", "psds2", "psds1_op", "psds2_op"].map(|metric| (network, metric)))
        {
            let weighted = number(&test[network][format!("ew_{metric}")]);
            assert!((weighted - number(&test[network][metric]) * weight).abs() < 1e-9);
        }
        let wanted =
            [&format!("variant={}", job["variant"]), "network=\"student\"", "\"dev_test\"", "scenario=\"2\""];
        let series: Vec<_> =
            exported.iter().filter(|(labels, _)| wanted.iter().all(|label| labels.contains(label))).collect();
        assert!(series.len() == 1 && series[0].1 == number(&test["student"]["ew_psds2"]), "{exported:?}");
    }

    // The data is inspected at every submission, in a process that has to start.
    let spent = || {
        let mut series = server.series("sedcoord_energy_joules_total");
        series.retain(|(labels, _)| !labels.contains("\"inspect\"") && !labels.contains("\"start\""));
        series
    };
    let joules = spent();
    assert!(
        joules.iter().any(|(labels, joules)| labels.contains("\"train\"") && *joules > 0.0),
        "{joules:?}"
    );
    assert_eq!(
        json(&succeeded(home.coord(&at_server("submit pair.toml --wait --json"))))["jobs"],
        results["jobs"]
    );
    assert_eq!(spent(), joules, "something ran again");

    let table = succeeded(home.coord(&at_server("results pair")));
    assert!(["tuned", "plain", "EW-PSDS", "estimated"].iter().all(|word| table.contains(word)), "{table}");
    assert!(succeeded(home.coord(&at_server("status"))).contains("succeeded"));
    let stranger = home
        .command("coord", &at_server("results pair"))
        .env("SEDCOORD_TOKEN", "x".repeat(40))
        .output()
        .unwrap();
    assert!(ended_with(2, stranger).1.contains("token"));
}

#[test]
fn bench_prints_the_contracts_keys() {
    let output = Home::with_sounds()
        .command("coord-worker", "bench step --batch 1,0,0 --steps 1 --json")
        .output()
        .unwrap();
    let report = json(&succeeded(output));
    assert!(number(&report["step_ms"]) > 0.0 && number(&report["peak_rss_mb"]) > 0.0);
    assert!(report.get("peak_device_mb").is_some_and(|megabytes| megabytes.is_null()));
}
