//! What users and a search do to sweeps, at the worst of times.

use std::sync::LazyLock;

use sedcoord_proto::Caller;
use sedcoord_proto::drain_request::Mode;
use sedcoord_proto::stop::Reason;
use sedcoord_sweep::Sweep;

use super::worker::EPOCHS;
use super::{Weather, Workload, World};
use crate::testing::{sweep, user};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Their jobs overlap, so that sweeps and revisions share tasks.
static FILES: LazyLock<[Sweep; 6]> = LazyLock::new(|| {
    [
        "seeds = [1, 2]",
        "seeds = [2, 3, 4]\nscheduling.priority = 1",
        "seeds = [1, 5]\ntrain.devices = 2",
        "seeds = [3, 6]\ntrain.devices = 3\nscheduling.share = 2",
        "seeds = [1]\nspace = { 'model.gru_hidden' = [128, 64] }\nrequires.model = 'H100'",
        "seeds = [7]\nspace = { 'train.batch' = [[12, 12, 24], [4, 0, 0]] }",
    ]
    .map(|text| sweep("/lab", "a", text))
});

/// Each name's search has seeds of its own, so that no other sweep finishes a job that it has pruned.
static SEARCHES: LazyLock<Vec<Sweep>> = LazyLock::new(|| {
    let grid = "space.'train.lr' = [0.1, 0.2, 0.3, 0.4]\nsearch.early_stopping = 'asha'";
    let tpe = "space.'train.lr' = { uniform = [0.1, 0.9] }\nsearch = { method = 'tpe', trials = 13, early_stopping = 'asha' }";
    let searches = [(grid, "[101, 102]"), (tpe, "[103]"), (grid, "[104]")];
    let search = |(name, (search, seeds))| {
        sweep(
            "/lab",
            name,
            &format!("seeds = {seeds}\ntrain = {{ epochs = {EPOCHS}, warmup_epochs = 1 }}\n{search}"),
        )
    };
    NAMES.into_iter().zip(searches).map(search).collect()
});

impl World {
    pub fn submit(&mut self) {
        let sweep = match self.workload {
            Workload::Searches => self.random.choice(SEARCHES.iter()).unwrap().clone(),
            Workload::Grids => {
                let mut sweep = self.random.choice(FILES.iter()).unwrap().clone();
                sweep.name = self.random.choice(NAMES).unwrap().into();
                sweep
            }
        };
        // A submission that replaces another may stop that one's tasks.
        if self.weather == Weather::Stormy || self.coordinator.cluster.plan(&sweep.name).is_err() {
            let caller = Caller { force: true, ..user(self.random.choice(["ada", "bob"]).unwrap()) };
            self.call(|cluster, now| cluster.submit(sweep, &caller, now)).unwrap();
        }
    }

    /// Any of these may be refused, which must change nothing.
    pub fn meddle(&mut self) {
        let (name, caller) =
            (self.random.choice(NAMES).unwrap(), Caller { force: true, ..Caller::default() });
        let Ok(plan) = self.coordinator.cluster.plan(name) else { return };
        let job = self.random.usize(..plan.jobs().len());
        let target = if self.random.bool() { name.to_owned() } else { plan.job_id(&plan.jobs()[job]) };
        let mut trial =
            self.random.choice(FILES.iter().flat_map(Sweep::trials).collect::<Vec<_>>()).unwrap().clone();
        trial.number = 1 + plan.sweep().trials().len() as u32;
        let host = format!("m{}", self.random.usize(..self.workers.len()));
        let mode = self.random.choice([Mode::Finish, Mode::Evict, Mode::Undo, Mode::Undo]).unwrap();
        // A real search adds and prunes trials by itself.
        let deed = self.random.u32(..if self.workload == Workload::Searches { 7 } else { 9 });
        self.data_version += u32::from(deed == 0);
        self.call(|cluster, now| match deed {
            0 => {}
            1 => drop(cluster.cancel(&target, &caller, now)),
            2 => drop(cluster.retry(&target, &caller, now)),
            3 => drop(cluster.drain(&host, mode, now)),
            4 | 5 => drop(cluster.delete(name, &caller, now)),
            6 => {
                cluster.cancel(name, &caller, now).unwrap();
                cluster.delete(name, &caller, now).expect("a cancelled sweep can be deleted at once");
            }
            _ => {
                let plan = cluster.plans.get_mut(name).unwrap();
                // This may be a rejected submission, with fewer jobs than the sweep that users see.
                if deed == 7 {
                    plan.stop([job % plan.jobs().len()], Reason::Pruned, &cluster.scheduler);
                } else if !plan.is_halted() {
                    plan.add_trial(trial, &cluster.scheduler);
                }
                cluster.advance(now);
            }
        });
    }

    pub fn undrain(&mut self) {
        let workers = self.coordinator.cluster.scheduler().workers();
        for worker in workers.iter().filter(|worker| worker.state.starts_with("drain")) {
            self.call(|cluster, now| cluster.drain(&worker.name, Mode::Undo, now)).unwrap();
        }
    }

    pub fn mend_what_failed(&mut self) {
        for name in NAMES {
            self.call(|cluster, now| cluster.retry(name, &Caller { force: true, ..Caller::default() }, now))
                .ok();
        }
    }
}
