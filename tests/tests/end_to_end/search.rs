//! A search, from real validation scores to the file that runs its best trial again.

use std::fs;

use sedcoord_tests::{Home, json, number, succeeded};

#[test]
fn a_trial_that_does_not_learn_is_pruned_and_the_best_is_run_again_from_its_file() {
    let home = Home::with_sounds();
    // The second has far to go after its rung, so that the stop reaches it however busy the machine is.
    let space = "space.train = [{ epochs = 4 }, { epochs = 4, lr = 1e-12, steps_per_epoch = 200 }]\n";
    let search = "[search]\nobjective = 'psds_sum'\nearly_stopping = 'asha'\nfirst_rung = 2\n";
    home.write_sweep("cut", space, search);
    let results = json(&succeeded(home.coord("run cut.toml --state state --json")));
    let (best, pruned) = (&results["jobs"][0], &results["jobs"][1]);
    assert_eq!([&best["state"], &pruned["state"]], ["succeeded", "pruned"], "{results}");

    let curve = fs::read_to_string(pruned["curve"].as_str().unwrap()).unwrap();
    let by_rung = curve.lines().take(2).map(|line| number(&json(line)["objective"])).reduce(f64::max);
    assert_eq!(by_rung, results["summary"][1]["pruned_with_score"].as_f64());
    assert!(number(&pruned["energy"]["train_joules"]) > 0.0);

    fs::write(home.path("best.toml"), succeeded(home.coord("results cut --state state --best"))).unwrap();
    let planned = json(&succeeded(home.coord("submit best.toml --dry-run --state state --json")));
    assert_eq!(planned["jobs"][0]["settings"], best["settings"]);
    assert!(number(&planned["estimates"][0]["kwh"]) * 3.6e6 > number(&best["energy"]["train_joules"]));
}
