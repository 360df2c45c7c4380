//! The connected workers' devices, and which of them are free.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use sedcoord_proto::device::Kind;
use sedcoord_proto::{Device, Fault, RankId, WorkerStatus};

/// A worker and one of its devices, by name.
pub(super) type Seat<'a> = (&'a str, &'a str);

#[derive(Debug, Default)]
pub(super) struct Fleet {
    workers: BTreeMap<String, Worker>,
    /// So that finding a device does not look at every worker. Leaving and drained workers are in none, and
    /// nor are faulty devices.
    pub pools: BTreeMap<Make, Pool>,
    /// It stays set when the GPUs go, so that a GPU worker's restart does not send its jobs to crawl on a CPU.
    pub has_seen_gpu: bool,
    /// Tasks from before a restart are running on GPUs, whose workers may well reconnect after a CPU's.
    pub awaits_gpu: bool,
}

/// What decides, beside its devices, which tasks a worker can run.
#[derive(Debug, Clone, Default)]
pub struct Capabilities {
    /// The keys and choices of the settings that it can read, beyond those of the first release.
    pub added_settings: Arc<BTreeSet<String>>,
    /// Why some or all of its devices take no tasks.
    pub faults: Vec<Fault>,
}

#[derive(Debug)]
struct Worker {
    address: IpAddr,
    slots: BTreeMap<String, Slot>,
    leaving: bool,
    drained: bool,
    added_settings: Arc<BTreeSet<String>>,
    faults: Vec<Fault>,
}

impl Worker {
    fn offers(&self, device: &Device) -> bool {
        !self.leaving && !self.drained && !self.faults.iter().any(|fault| fault.affects(&device.name))
    }
}

#[derive(Debug)]
struct Slot {
    device: Device,
    running: Option<RankId>,
}

/// What the devices of a pool have in common.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Make {
    pub kind: Kind,
    /// Before the model, so that a task takes the smallest free device that will do.
    pub memory_gb: u32,
    pub model: String,
    /// Those that their workers can read.
    pub added_settings: Arc<BTreeSet<String>>,
}

impl Make {
    fn of(device: &Device, added_settings: &Arc<BTreeSet<String>>) -> Self {
        Self {
            kind: device.kind(),
            memory_gb: memory_gb(device),
            model: device.model.clone(),
            added_settings: added_settings.clone(),
        }
    }
}

/// This is rounded, since a card that is sold as 24 GB may have 23.6.
fn memory_gb(device: &Device) -> u32 {
    (device.memory_bytes as f64 / 1e9).round() as u32
}

#[derive(Debug, Default)]
pub(super) struct Pool {
    /// How many devices each has in the pool.
    pub workers: BTreeMap<String, usize>,
    /// Worker and device.
    free: BTreeSet<(String, String)>,
}

impl Pool {
    pub fn free(&self) -> impl Iterator<Item = Seat<'_>> {
        self.free.iter().map(|(worker, device)| (worker.as_str(), device.as_str()))
    }

    pub fn free_on<'a>(&'a self, worker: &str) -> impl Iterator<Item = Seat<'a>> {
        let from = self.free.range((worker.to_owned(), String::new())..);
        from.take_while(move |(other, _)| other == worker).map(|(worker, device)| (&**worker, &**device))
    }
}

impl Fleet {
    pub fn join(
        &mut self,
        name: &str,
        address: IpAddr,
        devices: Vec<Device>,
        Capabilities { added_settings, faults }: Capabilities,
        leaving: bool,
        drained: bool,
    ) {
        self.has_seen_gpu |= devices.iter().any(|device| device.kind() == Kind::Cuda);
        let slots = devices.into_iter().map(|device| (device.name.clone(), Slot { device, running: None }));
        self.workers.insert(
            name.to_owned(),
            Worker { address, slots: slots.collect(), leaving, drained, added_settings, faults },
        );
        self.change(name, |_| {});
    }

    pub fn set_leaving(&mut self, name: &str) {
        self.change(name, |worker| worker.leaving = true);
    }

    pub fn set_drained(&mut self, name: &str, drained: bool) {
        self.change(name, |worker| worker.drained = drained);
    }

    pub fn set_faults(&mut self, name: &str, faults: Vec<Fault>) {
        self.change(name, |worker| worker.faults = faults);
    }

    /// Why the first worker that has a fault takes no tasks.
    pub fn first_fault(&self) -> Option<String> {
        let mut faults =
            self.workers.iter().filter_map(|(name, worker)| Some((name, worker.faults.first()?)));
        faults.next().map(|(name, fault)| format!("{name} is unhealthy: {}", fault.reason))
    }

    /// Forgets the worker, and returns the ranks that it was running.
    pub fn remove(&mut self, name: &str) -> Vec<RankId> {
        self.set_leaving(name);
        let slots = self.workers.remove(name).into_iter().flat_map(|worker| worker.slots.into_values());
        slots.filter_map(|slot| slot.running).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.workers.values().all(|worker| worker.leaving)
    }

    pub fn is_leaving(&self, worker: &str) -> bool {
        self.workers.get(worker).is_some_and(|worker| worker.leaving)
    }

    pub fn ranks_on(&self, worker: &str) -> impl Iterator<Item = &RankId> {
        self.workers
            .get(worker)
            .into_iter()
            .flat_map(|worker| worker.slots.values())
            .flat_map(|slot| &slot.running)
    }

    /// Gives the device to `rank`, and says whether it was there to give.
    pub fn occupy(&mut self, worker: &str, device: &str, rank: RankId) -> bool {
        let Some(Worker { slots, added_settings, .. }) = self.workers.get_mut(worker) else { return false };
        let Some(slot) = slots.get_mut(device).filter(|slot| slot.running.is_none()) else { return false };
        slot.running = Some(rank);
        if let Some(pool) = self.pools.get_mut(&Make::of(&slot.device, added_settings)) {
            pool.free.remove(&(worker.to_owned(), device.to_owned()));
        }
        true
    }

    /// Frees the device that `rank` runs on, if any.
    pub fn release(&mut self, name: &str, rank: &RankId) {
        let Some(worker) = self.workers.get_mut(name) else { return };
        let Some(slot) = worker.slots.values_mut().find(|slot| slot.running.as_ref() == Some(rank)) else {
            return;
        };
        slot.running = None;
        let device = slot.device.clone();
        if worker.offers(&device) {
            let pool =
                self.pools.get_mut(&Make::of(&device, &worker.added_settings)).expect("it is in its pools");
            pool.free.insert((name.to_owned(), device.name));
        }
    }

    pub fn device(&self, (worker, device): Seat) -> &Device {
        &self.workers[worker].slots[device].device
    }

    pub fn address(&self, worker: &str) -> IpAddr {
        self.workers[worker].address
    }

    pub fn describe(&self) -> impl Iterator<Item = WorkerStatus> {
        self.workers.iter().map(|(name, worker)| {
            let compute = || worker.slots.values().filter(|slot| slot.device.kind() != Kind::Host);
            let state = match worker {
                Worker { leaving: true, .. } => "leaving",
                Worker { drained: true, .. } if self.ranks_on(name).next().is_some() => "draining",
                Worker { drained: true, .. } => "drained",
                _ if !worker.faults.is_empty() => "unhealthy",
                _ => "ready",
            };
            WorkerStatus {
                name: name.clone(),
                devices: compute()
                    .map(|slot| (slot.device.name.clone(), slot.device.model.clone()))
                    .collect(),
                busy: compute().filter(|slot| slot.running.is_some()).count() as u32,
                state: state.into(),
                faults: worker.faults.clone(),
                memory_gb: compute().map(|slot| memory_gb(&slot.device)).min().unwrap_or(0),
            }
        })
    }

    /// Applies `change` to the worker, and then has its devices in the pools only if it takes tasks.
    fn change(&mut self, name: &str, change: impl FnOnce(&mut Worker)) {
        let Some(worker) = self.workers.get_mut(name) else { return };
        change(worker);
        for Slot { device, .. } in worker.slots.values() {
            if let Some(pool) = self.pools.get_mut(&Make::of(device, &worker.added_settings)) {
                pool.workers.remove(name);
                pool.free.remove(&(name.to_owned(), device.name.clone()));
            }
        }
        for slot in worker.slots.values().filter(|slot| worker.offers(&slot.device)) {
            let pool = self.pools.entry(Make::of(&slot.device, &worker.added_settings)).or_default();
            *pool.workers.entry(name.to_owned()).or_default() += 1;
            if slot.running.is_none() {
                pool.free.insert((name.to_owned(), slot.device.name.clone()));
            }
        }
        self.pools.retain(|_, pool| !pool.workers.is_empty());
    }
}
