//! What a search keeps when its sweep is submitted again.

use sedcoord_proto::MeterResult;

use super::*;

/// Gives each trial an inspection of its own.
const OWN_DATA: &str = "space.'features.clip_seconds' = { uniform = [5, 10] }";

#[test]
fn submitting_again_repeats_nothing_and_more_trials_carry_on() {
    let mut site = Site::new(2, &[TPE, ASHA, "search.trials = 16"]);
    let first = site.finish();
    site.submit(&[TPE, ASHA, "search.trials = 16"]);
    let again = site.finish();
    assert_eq!((decisions(&again), &again["revision"]), (decisions(&first), &first["revision"]));
    assert_eq!(site.trainings_started(), count(&first, "failed"));

    site.submit(&[TPE, ASHA, "search.trials = 20"]);
    assert_eq!(decisions(&site.finish())[..16], decisions(&first));
    assert_eq!(site.trainings_started(), 4 + count(&first, "failed"));

    site.lab.training_digest = "a corrected label".into();
    site.submit(&[TPE, ASHA, "search.trials = 20"]);
    site.step();
    assert_eq!(
        json!([site.lab.results("a")["trials_to_come"], count(&site.lab.results("a"), "pruned")]),
        json!([10, 0])
    );
}

#[test]
fn without_early_stopping_pruned_trials_finish() {
    let mut site = Site::new(1, &[GRID, ASHA]);
    let pruned = count(&site.finish(), "pruned");
    site.submit(&[GRID]);
    assert_eq!((count(&site.finish(), "succeeded"), site.trainings_started()), (20, pruned));
}

#[test]
fn pruned_trials_compete_again_once_all_the_others_have_left() {
    let mut site = Site::new(1, &[GRID, ASHA]);
    let first = site.finish();
    let pruned = each(&first, "jobs").filter(|job| job["state"] == "pruned");
    let rates = Value::from_iter(pruned.map(|job| job["params"]["train.lr"].clone()));
    site.submit(&[&format!("space.'train.lr' = {rates}"), ASHA]);
    let again = site.finish();
    assert!(count(&again, "succeeded") > 0 && again["summary"][0]["rank"] == 1, "{again}");
}

#[test]
fn a_trial_does_not_take_over_the_pruning_of_one_that_trains_alike() {
    let space = |rates| format!("space = {{ 'train.lr' = {rates}, 'requires.model' = ['H100', 'h100'] }}");
    let mut site = Site::new(1, &[&space("[1e-3]"), ASHA]);
    let first = site.finish();
    assert_eq!([count(&first, "succeeded"), count(&first, "pruned")], [1, 1]);
    site.submit(&[&space("[1e-3, 1e-5]"), ASHA, "seeds = [42, 43]"]);
    let again = site.finish();
    assert_eq!(again["summary"][0]["params"]["train.lr"], 1e-3, "{again}");
}

#[test]
fn a_budget_stops_training_with_results_and_a_higher_one_carries_on() {
    for (key, low) in [("budget_kwh", 0.03), ("budget_hours", 0.5)] {
        let budget = |limit| format!("seeds = [1, 2]\nsearch.{key} = {limit}");
        let mut site = Site::new(1, &[GRID, &budget(low)]);
        let stopped = site.finish();
        assert_eq!([&stopped["state"], &stopped["stopped_by"]], ["succeeded", key]);
        assert_eq!([count(&stopped, "succeeded"), count(&stopped, "cancelled")], [3, 37]);
        assert!((0.03..0.032).contains(&kwh(&stopped)));
        assert_eq!(each(&stopped, "summary").filter(|trial| !trial["rank"].is_null()).count(), 1);

        site.restart();
        assert_eq!(site.finish(), stopped);
        site.submit(&[GRID, &budget(low)]);
        assert_eq!((decisions(&site.finish()), site.trainings_started()), (decisions(&stopped), 0));
        site.submit(&[GRID, &budget(99.0)]);
        let done = site.finish();
        assert_eq!(
            (count(&done, "succeeded"), site.trainings_started(), &done["stopped_by"]),
            (40, 37, &Value::Null)
        );
    }
}

#[test]
fn a_spent_budget_takes_nothing_from_trials_that_wait_for_their_inspection() {
    let lines = [TPE, OWN_DATA, "search.trials = 30\nsearch.budget_kwh = 0.13"];
    let mut site = Site::new(1, &lines);
    let first = site.finish();
    assert!(count(&first, "succeeded") > 11 && first["stopped_by"] == "budget_kwh");
    site.submit(&lines);
    let succeeded =
        |results| Vec::from_iter(decisions(results).into_iter().filter(|job| job[2] == "succeeded"));
    let again = site.finish();
    assert_eq!((succeeded(&again), site.trainings_started()), (succeeded(&first), 0));
}

#[test]
fn trials_that_differ_in_their_data_keep_their_own_fates_and_energy() {
    let shared_rate =
        "space.'train.lr' = [1e-5, 1e-4, 1e-3]\nsearch.method = 'tpe'\nsearch.objective = 'psds1'";
    let share = "space.'data.weak_validation_share' = { uniform = [0.05, 0.3] }";
    for space in [[TPE, OWN_DATA], [shared_rate, share]] {
        let lines = [space[0], space[1], ASHA, "search.trials = 20"];
        let mut site = Site::new(1, &lines);
        let first = site.finish();
        assert!(each(&first, "jobs").skip(10).any(|job| job["state"] == "pruned"));
        site.submit(&lines);
        let again = site.finish();
        assert_eq!(decisions(&again), decisions(&first));
        let pruned = |results| each(results, "jobs").filter(|job| job["state"] == "pruned");
        assert!(pruned(&again).zip(pruned(&first)).all(|(again, first)| again["energy"] == first["energy"]));
        site.restart();
        assert_eq!(site.finish()["jobs"], again["jobs"]);
    }
}

#[test]
fn a_disturbed_reading_of_a_late_trial_is_taken_again() {
    let sweep = "space.'model.gru_hidden' = { uniform = [8, 512] }\nsearch = { method = 'tpe', trials = 12 }";
    let mut lab = Lab::with_gpu();
    lab.submit("a", sweep);
    lab.run_until("meter default-t12");
    lab.end(
        "meter",
        result(Answer::Meter(MeterResult { disturbed: true, ..Default::default() })),
        Energy::default(),
    );
    lab.run();
    assert!(lab.results("a")["jobs"][11]["inference"]["joules_per_clip"].is_null());
    lab.submit("a", sweep);
    assert!(lab.run().iter().all(|label| !label.starts_with("train")));
    assert!(each(&lab.results("a"), "jobs").all(|job| job["inference"]["joules_per_clip"].is_number()));
}
