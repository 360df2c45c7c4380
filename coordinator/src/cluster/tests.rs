//! Stories of what users do to their sweeps.

use sedcoord_proto::artifact::{CHECKPOINT, MODEL};
use sedcoord_proto::device::Kind::Cuda;
use sedcoord_proto::failure::Kind;
use sedcoord_proto::report::End;
use sedcoord_proto::stop::Reason;
use sedcoord_proto::{
    Artifact, Energy, Fault, Outlook, Phase, Progress, Report, StatusRequest, Stopped, SweepStatus,
};
use serde_json::{Value, json};

use super::*;
use crate::testing::{Lab, device, energy, failure, joined, sweep, user};

impl Lab {
    fn status(&self, name: &str) -> SweepStatus {
        let request = StatusRequest { name: Some(name.into()), waiting_jobs: 10 };
        self.cluster.status(&request).unwrap().sweeps.remove(0)
    }

    fn states(&self, name: &str) -> Value {
        let results = self.results(name);
        let jobs = results["jobs"].as_array().unwrap().iter().map(|job| &job["state"]);
        json!([&results["state"], jobs.collect::<Vec<_>>()])
    }

    fn cancel(&mut self, target: &str) -> u64 {
        self.act(|cluster, now| cluster.cancel(target, &user("ada"), now)).unwrap().jobs
    }

    fn obey_stop(&mut self) {
        self.end("train", End::Stopped(Stopped {}), energy(&[(Phase::Train, 7.0)]));
    }

    fn steer(&mut self, name: &str, change: impl FnOnce(&mut Plan, &Scheduler)) {
        self.act(|cluster, now| {
            change(cluster.plans.get_mut(name).unwrap(), &cluster.scheduler);
            cluster.advance(now);
        });
    }
}

fn finished(text: &str) -> Lab {
    let mut lab = Lab::with_gpu();
    lab.submit("a", text);
    lab.run();
    lab
}

#[test]
fn changed_data_makes_a_new_revision_that_says_what_is_new_and_shares_no_job_with_the_old() {
    let mut lab = finished("seeds = [1, 2]");
    let first = lab.results("a");
    lab.training_digest = "a corrected label".into();
    lab.submit("a", "seeds = [1, 2]");
    lab.run_until("train default-t1-s2");
    let changed_data = vec!["the training data".into()];
    let expected = Outlook { jobs_to_train: 2, jobs_left_behind: 2, changed_data, ..Outlook::default() };
    assert_eq!(lab.status("a").outlook, Some(expected));
    let second = lab.results("a");
    assert_eq!([&second["revision"], &second["summary"][0]["objective"]["count"]], [2, 1]);
    assert!(second["summary"][0]["rank"].is_null());
    assert_ne!(second["jobs"][0]["data_digest"], first["jobs"][0]["data_digest"]);
    lab.restart();
    assert_eq!(lab.revision("a", Some(1))["jobs"], first["jobs"]);
    assert!(lab.cluster.snapshot("a", Some(3)).is_err_and(|error| error.to_string().contains("latest is 2")));
}

#[test]
fn only_a_submission_that_differs_and_passes_inspection_counts_as_a_revision() {
    let mut lab = finished("");
    lab.submit("a", "");
    lab.run();
    assert_eq!((lab.status("a").revision, lab.status("a").outlook.unwrap().jobs_done), (1, 1));
    lab.submit("a", "seeds = [1]");
    lab.end("inspect", failure(Kind::Input), Energy::default());
    assert_eq!(lab.revision("a", Some(1))["state"], "succeeded");
    lab.more_test_digests.insert("extra".into(), "new".into());
    lab.submit("a", "seeds = [42, 7]");
    lab.run();
    let status = lab.status("a");
    assert_eq!(
        (status.revision, status.outlook),
        (2, Some(Outlook { jobs_to_test: 1, jobs_to_train: 1, ..Outlook::default() }))
    );
    assert_eq!(lab.disk.0.keys().filter(|(table, _)| *table == "sweeps").count(), 2);
}

#[test]
fn only_the_owner_changes_a_sweep_without_force() {
    let mut lab = finished("");
    let (bob, cluster) = (user("bob"), &mut lab.cluster);
    let refusals = [
        cluster.submit(sweep("/lab", "a", ""), &bob, 0).unwrap_err(),
        cluster.cancel("a-default-t1-s42", &bob, 0).unwrap_err(),
        cluster.retry("a", &bob, 0).unwrap_err(),
        cluster.delete("a", &bob, 0).unwrap_err(),
    ];
    assert!(refusals.iter().all(|refusal| refusal.to_string().contains("belongs to \"ada\"")));
    assert!(cluster.take_changes().is_empty());
    cluster.submit(sweep("/lab", "a", ""), &Caller { force: true, ..bob }, 0).unwrap();
    assert_eq!(lab.status("a").owner, "ada");
}

#[test]
fn a_cancelled_sweep_keeps_what_it_has_through_a_restart_and_carries_on_when_submitted_again() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "seeds = [1, 2, 3]");
    lab.run_until("train default-t1-s2");
    assert_eq!((lab.cancel("a"), lab.stopped, lab.status("a").finished), (2, 1, false));
    lab.obey_stop();
    lab.restart();
    lab.join("w", Cuda, "H100");
    assert_eq!(lab.states("a"), json!(["cancelled", ["succeeded", "cancelled", "cancelled"]]));
    assert_eq!(lab.results("a")["jobs"][1]["energy"]["train_joules"], 7.0);
    lab.started.clear();
    lab.submit("a", "seeds = [1, 2, 3]");
    assert_eq!(lab.run().iter().filter(|label| label.starts_with("train")).count(), 2);
    assert_eq!((lab.cancel("a"), &lab.results("a")["state"]), (0, &json!("succeeded")));
}

#[test]
fn a_task_that_another_sweep_needs_outlives_a_cancel_and_takes_that_sweeps_paths() {
    let mut lab = Lab::with_gpu();
    lab.submit_from("/first", "a", "seeds = [1, 2]");
    lab.run_until("train");
    lab.submit_from("/second", "b", "seeds = [1, 2]");
    lab.succeed("inspect");
    assert_eq!((lab.cancel("b"), lab.stopped), (2, 0));
    lab.run_until("train default-t1-s2");
    assert!(lab.running[0].1.spec.as_ref().unwrap().settings_json.contains("/first"));
    lab.run();
    assert_eq!(lab.states("a"), json!(["succeeded", ["succeeded", "succeeded"]]));
}

#[test]
fn retry_runs_only_the_failed_task_of_the_job_or_the_sweep() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "seeds = [1, 2, 3]");
    for label in ["train default-t1-s1", "evaluate default-t1-s2"] {
        lab.run_until(label);
        lab.end(label, failure(Kind::Job), Energy::default());
    }
    lab.run();
    let mut retry = |target| {
        let jobs = lab.act(|cluster, now| cluster.retry(target, &user("ada"), now)).unwrap().jobs;
        (jobs, lab.run().join(", "))
    };
    assert_eq!(retry("a-default-t1-s2"), (1, "evaluate default-t1-s2 on dev_test".into()));
    assert_eq!(retry("a"), (1, "train default-t1-s1, evaluate default-t1-s1 on dev_test".into()));
    assert_eq!(retry("a"), (0, String::new()));
}

#[test]
fn delete_frees_only_what_no_revision_of_another_sweep_uses_and_at_last_everything() {
    let mut lab = finished("seeds = [1, 2]");
    for seeds in ["seeds = [2]", "seeds = [3]"] {
        lab.submit("b", seeds);
        assert!(matches!(lab.cluster.delete("b", &user("ada"), 0), Err(Refusal::Unfinished(_))));
        lab.run();
    }
    let kept = lab.revision("b", Some(1));
    let deleted = lab.act(|cluster, now| cluster.delete("a", &user("ada"), now)).unwrap();
    assert_eq!((deleted.tasks_freed, deleted.tasks_shared), (4, 2));
    // The files were not removed in time, so nothing may be written in their place yet.
    lab.restart();
    lab.join("w", Cuda, "H100");
    assert_eq!(lab.revision("b", Some(1)), kept);
    lab.submit("a", "seeds = [1, 2]");
    assert_eq!(lab.run(), ["inspect default"]);
    assert!(lab.status("a").waiting_jobs[0].reason.contains("being removed"));
    let erase = |lab: &mut Lab| {
        let doomed = std::mem::take(&mut lab.cluster.effects.doomed);
        lab.handle(Event::Erased(doomed));
    };
    erase(&mut lab);
    assert_eq!(lab.run().len(), 3);
    assert_eq!(lab.results("a")["total_joules"]["nvml"], 178.0);

    for name in ["a", "b"] {
        lab.act(|cluster, now| cluster.delete(name, &user("ada"), now)).unwrap();
    }
    erase(&mut lab);
    assert_eq!(lab.disk.0.keys().map(|(table, _)| *table).collect::<Vec<_>>(), ["counters"]);
}

#[test]
fn added_trials_and_pruned_jobs_survive_a_restart_and_a_bad_trial_fails_alone() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "");
    lab.run_until("train");
    let more = sweep("/lab", "a", "space = { 'train.batch' = [[1, 1, 1], [2, 2, 2], [2, 0, 0]] }");
    lab.steer("a", |plan, scheduler| {
        more.trials()[1..].iter().for_each(|trial| plan.add_trial(trial.clone(), scheduler));
        plan.stop([0], Reason::Pruned, scheduler);
    });
    lab.obey_stop();
    lab.end("inspect", failure(Kind::Input), Energy::default());
    lab.restart();
    lab.join("w", Cuda, "H100");
    lab.run();
    assert_eq!(lab.states("a"), json!(["failed", ["pruned", "succeeded", "failed"]]));
    assert!(!lab.status("a").bad_input);
}

#[test]
fn the_time_remaining_comes_from_the_running_jobs_pace_and_then_from_the_finished_ones() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "seeds = [1, 2, 3]");
    lab.run_until("train");
    assert_eq!(lab.status("a").remaining_seconds, None);
    for done in [0, 10] {
        lab.now = done * 1000;
        let progress = Some(Progress { phase: Phase::Train.into(), done, total: 100, ..Progress::default() });
        let report = Report { id: lab.running[0].1.id.clone(), progress, ..Report::default() };
        lab.handle(Event::Reported { worker: "w".into(), report });
    }
    let status = lab.status("a");
    assert_eq!(status.remaining_seconds, Some(290.0));
    assert_eq!(
        json!(status.waiting_jobs[1]),
        json!({"id": "a-default-t1-s3", "reason": "every device that fits is busy"})
    );
    lab.now = 50_000;
    lab.run_until("train default-t1-s2");
    assert_eq!(lab.status("a").remaining_seconds, Some(100.0));
}

#[test]
fn a_sweep_whose_job_ids_would_be_anothers_is_refused() {
    let mut lab = finished("[[variants]]\nname = 'b-c'");
    let refusal = lab.cluster.submit(sweep("/lab", "a-b", "[[variants]]\nname = 'c'"), &user("ada"), 0);
    assert!(matches!(refusal, Err(Refusal::SameJobIds { .. })));
    lab.submit("a-b", "");
    let sweep_of = |id| lab.cluster.find_job(id).unwrap().0.record().name.clone();
    assert_eq!(["a-b-c-t1-s42", "a-b-default-t1-s42"].map(sweep_of), ["a", "a-b"]);
}

#[test]
fn an_inspection_stops_moving_once_two_workers_have_taken_long_to_refuse_the_data() {
    for (millis, attempts) in [(100, 3), (20_000, 2)] {
        let mut lab = Lab::default();
        ["u", "v", "w"].into_iter().for_each(|worker| lab.join(worker, Cuda, "H100"));
        lab.submit("a", "");
        while !lab.running.is_empty() {
            lab.now += millis;
            lab.end("inspect", failure(Kind::Input), Energy::default());
        }
        let (status, named) = (lab.status("a"), ["u", "v", "w"][..attempts].join(", "));
        assert!(status.bad_input);
        assert_eq!(status.failed[0].message, format!("it broke (on workers {named})"));
    }
}

#[test]
fn an_inspection_that_has_long_been_silent_is_warned_of() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "");
    assert!(lab.status("a").warnings.iter().all(|warning| !warning.contains("no progress")));
    lab.now += 60_000;
    lab.handle(Event::Elapsed(250));
    assert!(lab.status("a").warnings[0].contains("no progress for over a minute on worker w"));
}

#[test]
fn a_lost_model_is_made_again_for_every_sweep_that_has_it_and_its_scores_last_until_then() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "");
    lab.run_until("train");
    let task = lab.running[0].1.id.clone().unwrap().task;
    let model = Artifact { task, attempt: 1, name: MODEL.into() };
    lab.handle(Event::Stored { artifact: model.clone(), checkpoint_step: None });
    lab.submit("b", "");
    lab.run();
    lab.act(|cluster, now| cluster.make_again(&[model], now));
    lab.restart();
    let psds = |lab: &Lab| lab.results("b")["jobs"][0]["tests"]["dev_test"]["student"]["psds1"].clone();
    assert_eq!((&lab.results("b")["jobs"][0]["model"], psds(&lab)), (&Value::Null, json!(0.25)));

    lab.join("w", Cuda, "H100");
    lab.run_until("evaluate");
    assert_eq!(psds(&lab), Value::Null);
    lab.run();
    assert_eq!([lab.states("a"), lab.states("b")], [(); 2].map(|()| json!(["succeeded", ["succeeded"]])));
}

/// A finished sweep of one job whose model has just been found to be lost, and that job's checkpoint.
fn with_lost_model(text: &str) -> (Lab, Artifact) {
    let mut lab = Lab::with_gpu();
    lab.submit("a", text);
    lab.run_until("train");
    let task = lab.running[0].1.id.clone().unwrap().task;
    let model = Artifact { task, attempt: 1, name: MODEL.into() };
    let checkpoint = model.named(CHECKPOINT);
    lab.handle(Event::Stored { artifact: checkpoint.clone(), checkpoint_step: Some(1) });
    lab.handle(Event::Stored { artifact: model.clone(), checkpoint_step: None });
    lab.run();
    lab.act(|cluster, now| cluster.make_again(&[model], now));
    (lab, checkpoint)
}

#[test]
fn work_that_is_done_again_counts_once_for_the_job_and_in_full_for_the_sweep() {
    let joules = |lab: &Lab| {
        let energy = lab.results("a")["jobs"][0]["energy"].take();
        json!([energy["train_joules"], energy["total_joules"]])
    };
    for (resumes, expected) in [(false, [120.0, 128.0]), (true, [240.0, 253.0])] {
        let (mut lab, checkpoint) = with_lost_model("");
        if !resumes {
            lab.act(|cluster, _| cluster.scheduler_mut().note_lost_checkpoint(&checkpoint));
        }
        assert_eq!(joules(&lab), json!([120.0, 128.0]));
        lab.run();
        lab.restart();
        assert_eq!(joules(&lab), json!(expected));
        assert_eq!(lab.results("a")["total_joules"]["nvml"], 306.0);
    }
}

#[test]
fn a_job_keeps_its_rank_when_a_budget_or_a_user_stops_the_remaking_of_its_model() {
    let assert_ranked = |lab: &Lab| {
        let results = lab.results("a");
        assert_eq!(results["jobs"][0]["state"], "cancelled");
        let (trial, job) = (&results["summary"][0], &results["jobs"][0]);
        assert!(trial["rank"] == 1 && trial["score"]["mean"] == job["objective"], "{trial}");
        assert_eq!(job["tests"]["dev_test"]["student"]["psds1"], 0.25);
        assert_eq!(job["energy"]["train_joules"], 120.0);
    };
    let budget = "search.budget_kwh = 1e-5";
    let (mut lab, _) = with_lost_model(budget);
    assert_ranked(&lab);
    lab.submit("a", budget);
    lab.run();
    assert_ranked(&lab);

    let (mut lab, _) = with_lost_model("");
    lab.cancel("a");
    lab.obey_stop();
    assert_ranked(&lab);
    lab.restart();
    assert_ranked(&lab);
}

#[test]
fn a_worker_that_joins_with_a_faulty_device_gets_no_task_for_it() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "seeds = [1, 2]");
    lab.run_until("train");
    let mut event = joined("v", vec![device("d", Cuda, "H100")]);
    let Event::Joined { capabilities, .. } = &mut event else { unreachable!() };
    capabilities.faults.push(Fault { device: Some("d".into()), reason: "it is resting".into() });
    lab.handle(event);
    assert_eq!(lab.running.len(), 1);
    lab.handle(Event::Health { worker: "v".into(), faults: Vec::new() });
    assert_eq!(lab.running.len(), 2);
}

#[test]
fn results_and_files_stay_readable_while_a_new_submission_waits_for_its_inspection() {
    let mut lab = finished("");
    let before = lab.results("a");
    lab.restart();
    lab.submit("a", "seeds = [42, 7]");
    let results = lab.results("a");
    assert_eq!([&results["jobs"], &results["revision"]], [&before["jobs"], &before["revision"]]);
    assert!(results["warnings"].to_string().contains("yet to pass inspection"), "{results}");
    let is_finished = |id| lab.cluster.job_files(id).unwrap().finished;
    assert_eq!(["a-default-t1-s42", "a-default-t1-s7"].map(is_finished), [true, false]);
    assert_eq!(lab.status("a").revision, 2);
}
