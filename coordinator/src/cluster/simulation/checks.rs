//! What must hold in every history. The checks compare what is stored with what the workers really did.

use std::collections::{BTreeMap, HashMap, HashSet};

use prost::Message;
use sedcoord_proto::attempt::End;
use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::task_result::Kind as Answer;
use sedcoord_proto::{Attempt, RankId, Start, SweepRecord, TaskRecord, command, plan_change, report};

use super::World;
use super::worker::Rank;
use crate::cluster::Cluster;
use crate::status::State;
use crate::store::Write;

const NOTHING_LOST: &str = "nothing that was acknowledged is lost";
const ONE_RESULT: &str = "a task has one result";
const DEVICE_ONCE: &str = "a device is given out once";
const ENERGY_ONCE: &str = "energy is counted once";

/// A line for each submission that still runs or is the latest, and one for each of its jobs.
type Standing = Vec<String>;

#[derive(Default)]
pub struct Checks {
    /// The stored tasks.
    tasks: BTreeMap<String, TaskRecord>,
    /// As users were last able to see it.
    standing: Standing,
    /// The truth, by rank.
    joules: HashMap<RankId, u32>,
    answers: HashMap<RankId, Answer>,
    ordered: HashSet<RankId>,
    /// By task, how often a worker began it as its only rank.
    begun: BTreeMap<String, u32>,
    /// The data that each inspection's result stands for.
    data: HashMap<String, String>,
    pub coverage: Coverage,
}

/// How often the cases that the checks are for came about.
#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    const CASES: [&str; 6] = [
        "results",
        "results of several ranks",
        "stale results",
        "lost workers",
        "deleted tasks",
        "adoptions",
    ];

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(case, count)| *self.0.entry(case).or_default() += count);
    }

    pub fn is_thorough(&self) -> bool {
        Self::CASES.iter().all(|case| self.0.get(case).is_some_and(|count| *count >= 10))
    }

    pub fn has_searched(&self) -> bool {
        ["pruned trials", "resumed trials", "trials from TPE"]
            .iter()
            .all(|case| self.0.get(case) >= Some(&10))
    }

    fn saw(&mut self, case: &'static str, count: impl Into<u64>) {
        *self.0.entry(case).or_default() += count.into();
    }
}

fn standing(cluster: &Cluster) -> Standing {
    let mut lines = Vec::new();
    for plan in cluster.plans().keys().flat_map(|name| cluster.plans_of(name)) {
        let counted = |state| plan.jobs().iter().filter(|job| job.state == state).count() as u64;
        assert!(plan.job_counts().all(|(state, count)| count == counted(state)), "the counts are the jobs'");
        let SweepRecord { submission, revision, owner, meter_round, outlook, .. } = plan.record();
        lines.push(format!("{submission} {revision} {owner} {meter_round} {outlook:?} {}", plan.is_halted()));
        let jobs = plan.jobs().iter();
        lines.extend(jobs.map(|job| format!("{} {:?} {:?}", plan.job_id(job), job.state, job.objective)));
    }
    lines
}

fn rank_id(record: &TaskRecord, attempt: usize, rank: usize) -> RankId {
    let started_at = record.attempts[attempt].started_at;
    RankId { task: record.asked().id.clone(), attempt: attempt as u32 + 1, rank: rank as u32, started_at }
}

fn joules(attempt: &Attempt, rank: usize) -> f64 {
    attempt.ranks[rank].energy.iter().flat_map(|energy| energy.joules.values()).sum()
}

impl Checks {
    pub fn used(&mut self, id: &RankId, joules: u32) {
        self.joules.insert(id.clone(), joules);
    }

    pub fn answered(&mut self, id: &RankId, answer: &Answer) {
        self.answers.insert(id.clone(), answer.clone());
    }

    pub fn data_of(&self, inspection: &str) -> String {
        self.data.get(inspection).cloned().unwrap_or_default()
    }

    pub fn sent(&mut self, command: &command::Kind) {
        if let command::Kind::Start(Start { id: Some(id), .. }) = command {
            assert!(self.ordered.insert(id.clone()), "a rank is started once");
        }
    }

    /// `held` is what the worker had when the start reached it.
    pub fn started(&mut self, start: &Start, held: &[Rank]) {
        assert!(
            held.iter().all(|rank| rank.end.is_some() || rank.start.device != start.device),
            "{DEVICE_ONCE}"
        );
        // A rank's start can be lost while its peer's arrives, and the attempt is then rightly made again.
        *self.begun.entry(start.id.clone().unwrap().task).or_default() += u32::from(start.world == 1);
    }

    /// The worker forgets the rank now, so the store must have all that it had to say.
    pub fn acknowledged(&mut self, Rank { id, end, .. }: &Rank) {
        assert!(end.is_some(), "{NOTHING_LOST}: {id:?} is still running");
        let Some((record, attempt)) = self.attempt(id) else { return };
        assert_ne!(attempt.end(), End::UnderWay, "{NOTHING_LOST}: {id:?}");
        assert_eq!(joules(attempt, id.rank as usize), f64::from(self.joules[id]), "{NOTHING_LOST}: {id:?}");
        if id.rank == 0 && matches!(end, Some(report::End::Result(_))) {
            let is_stale = attempt.end() != End::Succeeded;
            assert!(is_stale || record.state() == TaskState::Succeeded, "{NOTHING_LOST}: {id:?}");
            self.coverage.saw("stale results", is_stale);
        }
    }

    /// `writes` are about to be committed, and bring the store up to `cluster`.
    pub fn stored(&mut self, writes: &[Write], cluster: &Cluster) {
        for Write { key, value, .. } in writes.iter().filter(|write| write.table == "tasks") {
            let earlier = self.tasks.remove(key).unwrap_or_default();
            let Some(record) = value.as_deref().map(|bytes| TaskRecord::decode(bytes).unwrap()) else {
                continue;
            };
            match record.state() {
                TaskState::Deleting => self.coverage.saw("deleted tasks", true),
                _ => self.check_record(&earlier, &record),
            }
            self.tasks.insert(key.clone(), record);
        }
        let mut booked = BTreeMap::<String, f64>::new();
        for (_, record) in cluster.scheduler().tasks().iter() {
            for attempt in &record.attempts {
                let used = (0..attempt.ranks.len()).map(|rank| joules(attempt, rank));
                *booked.entry(attempt.sweep.clone()).or_default() += used.sum::<f64>();
            }
        }
        for name in cluster.plans().keys() {
            let total: f64 = cluster.sweep(name).unwrap().joules().values().sum();
            assert_eq!(total, booked.get(name).copied().unwrap_or(0.0), "{ENERGY_ONCE}: {name}");
        }
        self.standing = standing(cluster);
    }

    /// A new leader shows what the last one had stored. It works every job's state out afresh, so this also checks
    /// the states that the last one kept up to date.
    pub fn restored(&mut self, cluster: &Cluster) {
        assert_eq!(standing(cluster), self.standing, "{NOTHING_LOST}");
        self.coverage.saw("adoptions", cluster.scheduler().running().count() as u64);
    }

    pub fn nothing_was_started_twice(&self) {
        assert!(
            self.begun.values().all(|starts| *starts <= 1),
            "a failover restarts no task: {:?}",
            self.begun
        );
    }

    /// It goes by what the workers did, and not by what the coordinator heard.
    pub fn no_finished_seed_is_pruned(&mut self, cluster: &Cluster) {
        let finished = HashSet::<_>::from_iter(self.answers.keys().map(|rank| &*rank.task));
        for plan in cluster.plans().values() {
            for trial in 0..plan.sweep().trials().len() {
                let jobs = plan.jobs_of(trial);
                let has_finished =
                    jobs.iter().flat_map(|job| &job.tasks).any(|ids| finished.contains(&*ids.train));
                let is_pruned = jobs.iter().any(|job| job.state == State::Pruned);
                assert!(
                    !(has_finished && is_pruned),
                    "no finished seed is pruned: {}",
                    plan.job_id(&jobs[0])
                );
            }
            assert!(
                plan.count(State::Succeeded) > 0 && plan.trials_to_come() == 0,
                "a search runs to its end"
            );
            for change in plan.submission().changes.iter().flat_map(|change| &change.kind) {
                self.coverage.saw("pruned trials", matches!(change, plan_change::Kind::Stop(_)));
                self.coverage.saw("resumed trials", matches!(change, plan_change::Kind::ResumedTrial(_)));
                self.coverage.saw("trials from TPE", matches!(change, plan_change::Kind::AddedTrialJson(_)));
            }
        }
    }

    pub fn every_job_has_its_results(&self, cluster: &Cluster) {
        for plan in cluster.plans().values() {
            let mut models = HashSet::new();
            for job in plan.jobs().iter().filter(|job| job.stopped.is_none()) {
                assert_eq!(job.state, State::Succeeded, "all work finishes: {}", plan.job_id(job));
                let ids = job.tasks.as_ref().unwrap();
                assert!(ids.all().all(|id| self.tasks[&**id].result.is_some()), "{NOTHING_LOST}");
                // It is empty where a crash took the record of the manifest's upload.
                let read = &self.tasks[&*ids.train].trained().unwrap().path;
                let shown = &plan.inspected(job).unwrap().training_digest;
                assert!(read.is_empty() || read == shown, "a job's results are from the data that it shows");
                models.insert(&self.tasks[&*ids.meter].last_rank().unwrap().on().model);
            }
            assert!(models.len() <= 1, "a sweep is metered on one model");
        }
    }

    /// For a planted bug: stores again a task that has succeeded, with another result.
    pub fn swap_a_result(&self, writes: &mut Vec<Write>) {
        if let Some((key, record)) = self.tasks.iter().find(|(_, record)| record.result.is_some()) {
            let value =
                Some(TaskRecord { result: Some(Default::default()), ..record.clone() }.encode_to_vec());
            writes.push(Write { table: "tasks", key: key.clone(), value });
        }
    }

    /// `None` if its task has been deleted since.
    fn attempt(&self, id: &RankId) -> Option<(&TaskRecord, &Attempt)> {
        let record = self.tasks.get(&id.task)?;
        let attempt = record.attempts.get(id.attempt as usize - 1)?;
        (attempt.started_at == id.started_at).then_some((record, attempt))
    }

    fn check_record(&mut self, earlier: &TaskRecord, record: &TaskRecord) {
        // One commit may hold a task's deletion, its erasure and a fresh start.
        let is_same = earlier.attempts.first().map(|first| first.started_at)
            == record.attempts.first().map(|first| first.started_at);
        if earlier.result.is_some() && is_same {
            assert_eq!(
                (&earlier.result, earlier.attempts.len()),
                (&record.result, record.attempts.len()),
                "{ONE_RESULT}"
            );
        } else if let Some(result) = &record.result {
            let last = record.attempts.len() - 1;
            assert_eq!(
                result.kind.as_ref(),
                self.answers.get(&rank_id(record, last, 0)),
                "{ONE_RESULT}: its last attempt's"
            );
            self.data.extend(
                record.inspected().map(|found| (record.asked().id.clone(), found.training_digest.clone())),
            );
            self.coverage.saw("results", true);
            self.coverage.saw("results of several ranks", record.attempts[last].ranks.len() > 1);
            self.coverage
                .saw("lost workers", record.attempts.iter().any(|attempt| attempt.end() == End::WorkerLost));
        }
        for (index, attempt) in record.attempts.iter().enumerate() {
            for (rank, on) in attempt.ranks.iter().enumerate() {
                let truth = self.joules.get(&rank_id(record, index, rank)).copied().unwrap_or(0);
                assert!(joules(attempt, rank) <= f64::from(truth), "{ENERGY_ONCE}");
                assert_eq!(
                    on.on().model,
                    attempt.ranks[0].on().model,
                    "an attempt's devices are of one model"
                );
            }
        }
    }
}

/// Whether every sweep has finished, every deleted task is gone, and no worker holds or is thought to hold anything.
pub fn is_at_rest(world: &World) -> bool {
    let cluster = &world.coordinator.cluster;
    world.workers.iter().all(|worker| worker.ranks.is_empty())
        && cluster.plans().keys().flat_map(|name| cluster.plans_of(name)).all(|plan| plan.is_finished())
        && cluster.scheduler().workers().iter().all(|worker| worker.busy == 0 && worker.state == "ready")
        && world
            .checks
            .tasks
            .values()
            .all(|task| !matches!(task.state(), TaskState::Running | TaskState::Deleting))
}
