//! The registered workers' devices, and which of them are free.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::device::Kind;
use sedcoord_proto::{Device, RankId, WorkerStatus};

/// Where a task may run.
pub(super) struct Demand<'a> {
    pub host_only: bool,
    pub model: Option<&'a str>,
    /// Used only if no other worker fits.
    pub avoid: &'a BTreeSet<String>,
}

#[derive(Debug, Default)]
pub(super) struct Fleet {
    workers: BTreeMap<String, Worker>,
    /// By kind and model, so that finding a device does not look at every worker. Leaving workers are in none.
    pools: BTreeMap<(Kind, String), Pool>,
    /// It stays set when the GPUs go, so that a GPU worker's restart does not send its jobs to crawl on a CPU.
    has_seen_gpu: bool,
}

#[derive(Debug)]
struct Worker {
    slots: BTreeMap<String, Slot>,
    leaving: bool,
}

#[derive(Debug)]
struct Slot {
    device: Device,
    running: Option<RankId>,
}

#[derive(Debug, Default)]
struct Pool {
    workers: BTreeSet<String>,
    /// Worker and device.
    free: BTreeSet<(String, String)>,
}

fn pool_of(device: &Device) -> (Kind, String) {
    (device.kind(), device.model.clone())
}

impl Fleet {
    pub fn join(&mut self, worker: String, devices: Vec<Device>) {
        let slots = devices.into_iter().map(|device| (device.name.clone(), Slot { device, running: None }));
        let slots: BTreeMap<String, Slot> = slots.collect();
        for Slot { device, .. } in slots.values() {
            self.has_seen_gpu |= device.kind() == Kind::Cuda;
            let pool = self.pools.entry(pool_of(device)).or_default();
            pool.workers.insert(worker.clone());
            pool.free.insert((worker.clone(), device.name.clone()));
        }
        self.workers.insert(worker, Worker { slots, leaving: false });
    }

    /// Offers the worker's devices no longer.
    pub fn retire(&mut self, name: &str) {
        let Some(worker) = self.workers.get_mut(name) else { return };
        worker.leaving = true;
        for Slot { device, .. } in worker.slots.values() {
            if let Some(pool) = self.pools.get_mut(&pool_of(device)) {
                pool.workers.remove(name);
                pool.free.remove(&(name.to_owned(), device.name.clone()));
            }
        }
        self.pools.retain(|_, pool| !pool.workers.is_empty());
    }

    /// Forgets the worker, and returns the ranks that it was running.
    pub fn remove(&mut self, worker: &str) -> Vec<RankId> {
        self.retire(worker);
        let slots = self.workers.remove(worker).into_iter().flat_map(|worker| worker.slots.into_values());
        slots.filter_map(|slot| slot.running).collect()
    }

    pub fn is_leaving(&self, worker: &str) -> bool {
        self.workers.get(worker).is_some_and(|worker| worker.leaving)
    }

    pub fn is_running(&self, worker: &str, device: &str, rank: &RankId) -> bool {
        let slot = self.workers.get(worker).and_then(|worker| worker.slots.get(device));
        slot.is_some_and(|slot| slot.running.as_ref() == Some(rank))
    }

    pub fn take(&mut self, worker: &str, device: &str, rank: RankId) {
        let slot = self.workers.get_mut(worker).and_then(|worker| worker.slots.get_mut(device));
        let slot = slot.expect("a free device is registered");
        assert!(slot.running.replace(rank).is_none(), "a device is given out once");
        let pool = self.pools.get_mut(&pool_of(&slot.device)).expect("a free device is in a pool");
        pool.free.remove(&(worker.to_owned(), device.to_owned()));
    }

    /// Frees the device if `rank` is what runs on it.
    pub fn release(&mut self, name: &str, device: &str, rank: &RankId) {
        let Some(worker) = self.workers.get_mut(name) else { return };
        let Some(slot) = worker.slots.get_mut(device) else { return };
        if slot.running.take_if(|running| running == rank).is_some() && !worker.leaving {
            let pool =
                self.pools.get_mut(&pool_of(&slot.device)).expect("a worker that stays is in its pools");
            pool.free.insert((name.to_owned(), device.to_owned()));
        }
    }

    /// A worker and one of its free devices.
    pub fn find_free(&self, demand: &Demand) -> Option<(&str, &Device)> {
        let may_avoid = self.has_alternative(demand);
        let mut free = self.fitting(demand).flat_map(|pool| &pool.free);
        let (worker, device) = free.find(|(worker, _)| !(may_avoid && demand.avoid.contains(worker)))?;
        Some((worker, &self.workers[worker].slots[device].device))
    }

    /// Whether a worker that need not be avoided fits, free or not.
    pub fn has_alternative(&self, demand: &Demand) -> bool {
        self.fitting(demand).flat_map(|pool| &pool.workers).any(|worker| !demand.avoid.contains(worker))
    }

    pub fn lacks_model(&self, model: &str) -> bool {
        let demand = Demand { host_only: false, model: Some(model), avoid: &BTreeSet::new() };
        !self.pools.is_empty() && !self.has_alternative(&demand)
    }

    pub fn why_waiting(&self, demand: &Demand) -> String {
        let fits = self.fitting(demand).next().is_some();
        let some_free = self.fitting(demand).any(|pool| !pool.free.is_empty());
        match demand.model {
            _ if self.pools.is_empty() => "no worker is registered".into(),
            _ if some_free => "it failed on the free workers, so it waits for another".into(),
            Some(model) if fits => format!("every {model} is busy, and the sweep is metered on that model"),
            Some(model) => {
                format!(
                    "the sweep is metered on {model}, which no worker has; submit again to meter it afresh"
                )
            }
            None if fits => "every device that fits is busy".into(),
            None => "no GPU worker is left, and CPU slots are not used once one has registered".into(),
        }
    }

    pub fn describe(&self) -> Vec<WorkerStatus> {
        let describe = |(name, worker): (&String, &Worker)| {
            let compute = || worker.slots.values().filter(|slot| slot.device.kind() != Kind::Host);
            WorkerStatus {
                name: name.clone(),
                devices: compute()
                    .map(|slot| (slot.device.name.clone(), slot.device.model.clone()))
                    .collect(),
                busy: compute().filter(|slot| slot.running.is_some()).count() as u32,
            }
        };
        self.workers.iter().map(describe).collect()
    }

    fn fitting<'a>(&'a self, demand: &Demand) -> impl Iterator<Item = &'a Pool> {
        let fits = move |(kind, model): &(Kind, String)| match (kind, demand.model) {
            _ if demand.host_only => *kind == Kind::Host,
            (Kind::Host, _) => false,
            (_, Some(wanted)) => model == wanted,
            (Kind::Cpu, None) => !self.has_seen_gpu,
            (Kind::Cuda, None) => true,
        };
        self.pools.iter().filter(move |(key, _)| fits(key)).map(|(_, pool)| pool)
    }
}
