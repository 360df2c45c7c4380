//! The registered workers' devices, and which of them are free.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use sedcoord_proto::device::Kind;
use sedcoord_proto::{Device, RankId, WorkerStatus};

/// Where a task may run.
pub(super) struct Demand<'a> {
    pub host_only: bool,
    pub model: Option<&'a str>,
    /// Used only if no other worker fits.
    pub avoid: &'a BTreeSet<String>,
    /// How many devices, all of one model.
    pub width: usize,
}

/// A worker and one of its devices, by name.
pub(super) type Seat<'a> = (&'a str, &'a str);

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
    address: IpAddr,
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
    /// How many devices each has in the pool.
    workers: BTreeMap<String, usize>,
    /// Worker and device.
    free: BTreeSet<(String, String)>,
}

impl Pool {
    fn free(&self) -> impl Iterator<Item = Seat<'_>> {
        self.free.iter().map(|(worker, device)| (worker.as_str(), device.as_str()))
    }

    fn free_on<'a>(&'a self, worker: &str) -> impl Iterator<Item = Seat<'a>> {
        let from = self.free.range((worker.to_owned(), String::new())..);
        from.take_while(move |(other, _)| other == worker).map(|(worker, device)| (&**worker, &**device))
    }
}

/// Workers that between them have enough devices of one pool for a task.
struct Site<'a> {
    pool: &'a Pool,
    workers: Vec<&'a str>,
}

fn pool_of(device: &Device) -> (Kind, String) {
    (device.kind(), device.model.clone())
}

impl Fleet {
    pub fn join(&mut self, worker: String, address: IpAddr, devices: Vec<Device>) {
        let slots = devices.into_iter().map(|device| (device.name.clone(), Slot { device, running: None }));
        let slots: BTreeMap<String, Slot> = slots.collect();
        for Slot { device, .. } in slots.values() {
            self.has_seen_gpu |= device.kind() == Kind::Cuda;
            let pool = self.pools.entry(pool_of(device)).or_default();
            *pool.workers.entry(worker.clone()).or_default() += 1;
            pool.free.insert((worker.clone(), device.name.clone()));
        }
        self.workers.insert(worker, Worker { address, slots, leaving: false });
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

    pub fn device(&self, (worker, device): Seat) -> &Device {
        &self.workers[worker].slots[device].device
    }

    pub fn address(&self, worker: &str) -> IpAddr {
        self.workers[worker].address
    }

    /// The free devices, other than `reserved` ones, where the demand comes closest to being met: all that it
    /// asks for if it can start, and none if it could never fit.
    pub fn gather<'a>(&'a self, demand: &Demand, reserved: &BTreeSet<Seat>) -> Vec<Seat<'a>> {
        let may_avoid = !demand.avoid.is_empty() && self.has_alternative(demand);
        let allowed = |worker: &str| !(may_avoid && demand.avoid.contains(worker));
        if demand.width == 1 {
            let mut free = self.fitting(demand).flat_map(Pool::free);
            return Vec::from_iter(free.find(|seat| allowed(seat.0) && !reserved.contains(seat)));
        }
        let free_at = |Site { pool, workers }: Site<'a>| {
            let free_on = |worker| pool.free_on(worker).filter(|seat| !reserved.contains(seat)).collect();
            let mut by_worker: Vec<Vec<Seat>> = workers.into_iter().map(free_on).collect();
            // The fewer workers, the less goes over the network.
            by_worker.sort_by_key(|seats| Reverse(seats.len()));
            by_worker.into_iter().flatten().take(demand.width).collect::<Vec<_>>()
        };
        let candidates = self.sites(demand, allowed).into_iter().map(free_at);
        candidates.min_by_key(|seats| Reverse(seats.len())).unwrap_or_default()
    }

    /// Whether the demand fits on workers that need not be avoided, free or not.
    pub fn has_alternative(&self, demand: &Demand) -> bool {
        let allowed = |worker: &str| !demand.avoid.contains(worker);
        match demand.width {
            1 => self.fitting(demand).flat_map(|pool| pool.workers.keys()).any(|worker| allowed(worker)),
            _ => !self.sites(demand, allowed).is_empty(),
        }
    }

    pub fn lacks_model(&self, model: &str) -> bool {
        let demand = Demand { host_only: false, model: Some(model), avoid: &BTreeSet::new(), width: 1 };
        !self.pools.is_empty() && !self.has_alternative(&demand)
    }

    pub fn why_waiting(&self, demand: &Demand) -> String {
        let fits = self.fitting(demand).next().is_some();
        let some_free = self.fitting(demand).any(|pool| !pool.free.is_empty());
        let free = self.gather(demand, &BTreeSet::new()).len();
        match demand.model {
            _ if self.pools.is_empty() => "no worker is registered".into(),
            _ if free == demand.width => "the free devices are held for a task that needs several".into(),
            _ if fits && demand.width > 1 => self.why_too_few(demand, free),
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

    /// Whether no set of the registered devices could run the task, although each could run one rank.
    pub fn is_too_small(&self, demand: &Demand) -> bool {
        demand.width > 1 && self.fitting(demand).next().is_some() && self.sites(demand, |_| true).is_empty()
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

    fn why_too_few(&self, demand: &Demand, free: usize) -> String {
        let width = demand.width;
        let most = self.fitting(demand).map(|pool| pool.workers.values().sum()).max().unwrap_or(0);
        if !self.is_too_small(demand) {
            format!("it needs {width} devices at once, and has {free} so far")
        } else if most < width {
            format!(
                "it needs {width} devices of one model, and the workers have only {most}; add some, or lower `train.devices`"
            )
        } else {
            format!(
                "it needs {width} devices, but their workers cannot reach each other; give each a --collective-address"
            )
        }
    }

    /// Each worker that is large enough by itself; if there is none, each group that can reach each other.
    fn sites<'a>(&'a self, demand: &Demand, allowed: impl Fn(&str) -> bool) -> Vec<Site<'a>> {
        let (mut single, mut spanning) = (Vec::new(), Vec::new());
        for pool in self.fitting(demand) {
            let mut networks = BTreeMap::<_, (Vec<&str>, usize)>::new();
            for (worker, &devices) in pool.workers.iter().filter(|(worker, _)| allowed(worker)) {
                if devices >= demand.width {
                    single.push(Site { pool, workers: vec![worker] });
                }
                let address = self.address(worker);
                let (workers, total) =
                    networks.entry((address.is_loopback(), address.is_ipv4())).or_default();
                workers.push(worker);
                *total += devices;
            }
            let large_enough = networks.into_values().filter(|(_, total)| *total >= demand.width);
            spanning.extend(large_enough.map(|(workers, _)| Site { pool, workers }));
        }
        if single.is_empty() { spanning } else { single }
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
