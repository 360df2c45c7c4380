//! What `coord status` is told. The work grows with the running tasks, and not with the jobs.

use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::{
    FailedTask, RunningTask, StatusReply, StatusRequest, SweepStatus, TaskRecord, WaitingJob, WaitingTasks,
    failure,
};

use super::{MAX_LISTED, State, SweepView};
use crate::cluster::{Cluster, Refusal};
use crate::planner::{Job, Plan};
use crate::scheduler::Live;

/// Beyond this many, the lanes' counts say the rest.
const MAX_WAITING_JOBS: usize = 10_000;

impl Cluster {
    /// The workers, and one sweep or all.
    pub fn status(&self, request: &StatusRequest) -> Result<StatusReply, Refusal> {
        let plans = match &request.name {
            Some(name) => vec![self.plan(name)?],
            None => self.current_plans().collect(),
        };
        let limit = MAX_WAITING_JOBS.min(request.waiting_jobs as usize);
        let sweeps = plans.into_iter().map(|plan| {
            let sweep = SweepView::new(plan, self.scheduler());
            let mut status = SweepStatus { waiting_jobs: sweep.waiting_jobs(limit), ..self.status_of(plan) };
            // They hold devices and use energy under the sweep's name, so they must not go unseen.
            for earlier in self
                .plans_of(&plan.record().name)
                .filter(|other| other.record().submission < status.submission)
            {
                let running = SweepView::new(earlier, self.scheduler()).running();
                status.running.extend(running.map(|(record, live)| running_task(record, live)));
            }
            status
        });
        Ok(StatusReply { sweeps: sweeps.collect(), workers: self.scheduler().workers() })
    }

    /// The sweep's status for whoever made `submission`. Only that user is shown its rejection as the sweep's end.
    pub fn status_for(&self, name: &str, submission: u64) -> Result<SweepStatus, Refusal> {
        let current = self.plan(name)?;
        let own = self.plans().get(name).filter(|latest| latest.record().submission == submission);
        Ok(self.status_of(own.unwrap_or(current)))
    }

    fn status_of(&self, plan: &Plan) -> SweepStatus {
        let rejection = self.rejection(plan);
        SweepView { rejection: rejection.as_deref(), ..SweepView::new(plan, self.scheduler()) }.status()
    }
}

impl<'a> SweepView<'a> {
    /// What `coord status` shows, but for the list of waiting jobs.
    pub fn status(&self) -> SweepStatus {
        let (plan, record) = (self.plan, self.plan.record());
        let failed: Vec<_> =
            plan.failed_tasks().take(MAX_LISTED).filter_map(|id| self.tasks.get(id)).collect();
        let failures = || failed.iter().filter_map(|task| Some((task.asked(), task.failure.as_ref()?)));
        let mut listed: Vec<FailedTask> = failures()
            .map(|(task, failure)| FailedTask { label: task.label.clone(), message: failure.message.clone() })
            .collect();
        listed.sort_by(|a, b| a.label.cmp(&b.label));
        let silent = self.running().filter_map(|(record, live)| self.scheduler.silence_warning(record, live));
        SweepStatus {
            name: record.name.clone(),
            state: self.state().name().into(),
            finished: plan.is_finished(),
            jobs: plan.job_counts().map(|(state, count)| (state.name().into(), count)).collect(),
            running: self.running().map(|(record, live)| running_task(record, live)).collect(),
            waiting: self.waiting(),
            failed: listed,
            warnings: silent.chain(self.warnings()).collect(),
            joules: self.joules(),
            bad_input: !plan.is_inspected()
                && failures().any(|(_, failure)| failure.kind() == failure::Kind::Input),
            owner: record.owner.clone(),
            priority: plan.sweep().scheduling.priority,
            revision: record.revision,
            outlook: record.outlook.clone(),
            remaining_seconds: self.remaining_millis().map(|millis| millis / 1000.0),
            waiting_jobs: Vec::new(),
            submission: record.submission,
        }
    }

    /// The sweep's tasks that are running, whichever sweep they were started for.
    pub fn running(self) -> impl Iterator<Item = (&'a TaskRecord, &'a Live)> {
        let running = (!self.plan.is_finished()).then(|| self.scheduler.running()).into_iter().flatten();
        running.filter(move |(record, _)| self.plan.is_waiting_for(&record.asked().id))
    }

    fn waiting(&self) -> Vec<WaitingTasks> {
        let record = self.plan.record();
        let lanes =
            self.scheduler.waiting(&record.name).filter(|lane| lane.terms.submission == record.submission);
        let mut lanes: Vec<_> = lanes.collect();
        lanes.sort_by_key(|lane| !lane.terms.follows_up);
        let mut groups: Vec<WaitingTasks> = Vec::new();
        for lane in lanes {
            match groups.iter_mut().find(|group| group.reason == lane.reason) {
                Some(group) => group.tasks += lane.tasks as u64,
                None => groups.push(WaitingTasks {
                    tasks: lane.tasks as u64,
                    first: self.plan.label(lane.first),
                    reason: lane.reason,
                    cannot_fit: lane.cannot_fit,
                }),
            }
        }
        groups
    }

    fn waiting_jobs(&self, limit: usize) -> Vec<WaitingJob> {
        let queued = self.plan.jobs().iter().filter(|job| job.state == State::Queued);
        let describe = |job| WaitingJob { id: self.plan.job_id(job), reason: self.why_waiting(job) };
        queued.take(limit.min(self.plan.count(State::Queued) as usize)).map(describe).collect()
    }

    fn why_waiting(&self, job: &Job) -> String {
        let reason = |id: &str| self.scheduler.why_waiting(id);
        let Some(ids) = &job.tasks else {
            return reason(self.plan.inspection(job))
                .map_or("its data is being inspected".into(), |reason| {
                    format!("its inspection waits: {reason}")
                });
        };
        let stages = [("", &ids.train)]
            .into_iter()
            .chain(ids.evaluations.iter().map(|id| ("its evaluation waits: ", id)));
        let mut stages = stages.chain([("its metering waits: ", &ids.meter)]);
        let (stage, id) =
            stages.find(|(_, id)| self.tasks.state(id) != TaskState::Succeeded).expect("it has not finished");
        reason(id).map_or("nothing is running this sweep".into(), |reason| format!("{stage}{reason}"))
    }

    /// If the sweep keeps the devices that it has, and its other jobs take as long as those seen so far.
    fn remaining_millis(&self) -> Option<f64> {
        let (mut devices, mut unpaced, mut paced) = (0.0, 0.0, Vec::new());
        for (record, live) in self.running() {
            let width = live.watts.len() as f64;
            devices += width;
            match live.training_millis() {
                Some([whole, rest]) => paced.push((width, whole, rest)),
                None => unpaced += f64::from(record.asked().spec.as_ref()?.kind_name() == Some("train")),
            }
        }
        let seen = paced.iter().map(|(width, whole, _)| width * whole).sum::<f64>() / paced.len() as f64;
        let [training, testing] = self.plan.pace().job_millis().unwrap_or([seen, 0.0]);
        let under_way: f64 = paced.iter().map(|(width, _, rest)| width * rest + testing).sum();
        let to_come = self.plan.trials_to_come() * self.plan.sweep().seeds.len();
        let work = under_way
            + (unpaced + self.plan.count(State::Queued) as f64 + to_come as f64) * (training + testing);
        let longest = paced.iter().map(|(_, _, rest)| rest + testing).fold(0.0, f64::max);
        Some(work / devices).filter(|millis| millis.is_finite()).map(|millis| millis.max(longest))
    }
}

fn running_task(record: &TaskRecord, live: &Live) -> RunningTask {
    let (task, attempt) = (record.asked(), record.attempts.last().expect("it is running"));
    let mut workers: Vec<&str> = attempt.ranks.iter().map(|rank| rank.worker.as_str()).collect();
    workers.dedup();
    let devices: Vec<&str> = attempt.ranks.iter().map(|rank| rank.on().name.as_str()).collect();
    let metered = (0..devices.len()).filter(|index| !attempt.repeats_meter(*index));
    RunningTask {
        id: task.id.clone(),
        label: task.label.clone(),
        kind: task.spec.as_ref().and_then(|spec| spec.kind_name()).unwrap_or_default().into(),
        attempt: record.attempts.len() as u32,
        worker: workers.join(","),
        device: devices.join(","),
        phase: live.progress.phase().name().into(),
        done: live.progress.done,
        total: live.progress.total,
        epoch: live.progress.epoch,
        loss: live.progress.loss,
        watts: metered.map(|index| live.watts[index]).sum(),
    }
}
