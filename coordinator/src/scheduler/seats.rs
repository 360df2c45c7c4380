//! Finds the devices that fit a task, and says why there are none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::device::Kind;
use sedcoord_sweep::DeviceKind;

use super::Needs;
use super::fleet::{Fleet, Make, Pool, Seat};

/// Where a task may run.
pub(super) struct Demand<'a> {
    pub needs: &'a Needs,
    /// The model that its group is held to.
    pub model: Option<&'a str>,
    /// Used only if no other worker fits.
    pub avoid: &'a BTreeSet<String>,
}

/// Workers that between them have enough devices of one pool for a task.
struct Site<'a> {
    pool: &'a Pool,
    workers: Vec<&'a str>,
}

impl Fleet {
    /// The free devices, other than `reserved` ones, where the demand comes closest to being met: all that it
    /// asks for if it can start, and none if it could never fit.
    pub fn gather<'a>(&'a self, demand: &Demand, reserved: &BTreeSet<Seat>) -> Vec<Seat<'a>> {
        let width = demand.needs.width();
        let mut free = self.fitting(demand).flat_map(Pool::free).peekable();
        if free.peek().is_none() {
            return Vec::new();
        }
        let may_avoid = !demand.avoid.is_empty() && self.has_alternative(demand);
        let allowed = |worker: &str| !(may_avoid && demand.avoid.contains(worker));
        if width == 1 {
            return Vec::from_iter(free.find(|seat| allowed(seat.0) && !reserved.contains(seat)));
        }
        let free_at = |Site { pool, workers }: Site<'a>| {
            let free_on = |worker| pool.free_on(worker).filter(|seat| !reserved.contains(seat)).collect();
            let mut by_worker: Vec<Vec<Seat>> = workers.into_iter().map(free_on).collect();
            // The fewer workers, the less goes over the network.
            by_worker.sort_by_key(|seats| Reverse(seats.len()));
            by_worker.into_iter().flatten().take(width).collect::<Vec<_>>()
        };
        let candidates = self.sites(demand, allowed).into_iter().map(free_at);
        candidates.min_by_key(|seats| Reverse(seats.len())).unwrap_or_default()
    }

    /// A free device on each worker that has one and may be used.
    pub fn one_free_seat_each<'a>(&'a self, demand: &Demand) -> Vec<Seat<'a>> {
        let may_avoid = !demand.avoid.is_empty() && self.has_alternative(demand);
        let free = self.fitting(demand).flat_map(Pool::free);
        let mut seats =
            Vec::from_iter(free.filter(|(worker, _)| !(may_avoid && demand.avoid.contains(*worker))));
        seats.dedup_by_key(|(worker, _)| *worker);
        seats
    }

    /// Whether the demand fits on workers that need not be avoided, free or not.
    pub fn has_alternative(&self, demand: &Demand) -> bool {
        self.fits(demand, |worker| !demand.avoid.contains(worker))
    }

    /// Whether some workers take tasks, but could not run this one even when idle.
    pub fn cannot_fit(&self, demand: &Demand) -> bool {
        !self.pools.is_empty() && !self.fits(demand, |_| true)
    }

    pub fn devices_for(&self, needs: &Needs) -> usize {
        let demand = Demand { needs, model: None, avoid: &BTreeSet::new() };
        self.fitting(&demand).flat_map(|pool| pool.workers.values()).sum()
    }

    pub fn why_waiting(&self, demand: &Demand) -> String {
        let width = demand.needs.width();
        let fits = self.fitting(demand).next().is_some();
        let some_free = self.fitting(demand).any(|pool| pool.free().next().is_some());
        let free = self.gather(demand, &BTreeSet::new()).len();
        let requires = &demand.needs.requires;
        match demand.model {
            _ if self.is_empty() => "no worker is registered".into(),
            _ if self.pools.is_empty() => "every worker is drained".into(),
            _ if free == width => "the free devices are held for a task that needs several".into(),
            _ if fits && width > 1 => self.why_too_few(demand, free),
            _ if some_free => "it failed on the free workers, so it waits for another".into(),
            Some(model) if fits => format!("every {model} is busy, and the sweep is metered on that model"),
            Some(model) => {
                format!(
                    "the sweep is metered on {model}, which no worker has; submit again to meter it afresh"
                )
            }
            None if fits => "every device that fits is busy".into(),
            None if *requires != Default::default() => {
                format!("it requires {requires}, which no worker offers")
            }
            None => "no GPU worker is left, and CPU slots are not used once one has registered".into(),
        }
    }

    fn why_too_few(&self, demand: &Demand, free: usize) -> String {
        let width = demand.needs.width();
        let most = self.fitting(demand).map(|pool| pool.workers.values().sum()).max().unwrap_or(0);
        if !self.cannot_fit(demand) {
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

    fn fits(&self, demand: &Demand, allowed: impl Fn(&str) -> bool) -> bool {
        match demand.needs.width() {
            1 => self.fitting(demand).flat_map(|pool| pool.workers.keys()).any(|worker| allowed(worker)),
            _ => !self.sites(demand, allowed).is_empty(),
        }
    }

    /// Each worker that is large enough by itself; if there is none, each group that can reach each other.
    fn sites<'a>(&'a self, demand: &Demand, allowed: impl Fn(&str) -> bool) -> Vec<Site<'a>> {
        let width = demand.needs.width();
        let (mut single, mut spanning) = (Vec::new(), Vec::new());
        for pool in self.fitting(demand) {
            let mut networks = BTreeMap::<_, (Vec<&str>, usize)>::new();
            for (worker, &devices) in pool.workers.iter().filter(|(worker, _)| allowed(worker)) {
                if devices >= width {
                    single.push(Site { pool, workers: vec![worker] });
                }
                let address = self.address(worker);
                let (workers, total) =
                    networks.entry((address.is_loopback(), address.is_ipv4())).or_default();
                workers.push(worker);
                *total += devices;
            }
            let large_enough = networks.into_values().filter(|(_, total)| *total >= width);
            spanning.extend(large_enough.map(|(workers, _)| Site { pool, workers }));
        }
        if single.is_empty() { spanning } else { single }
    }

    /// A setting of the task's that the workers whose devices would do cannot read, if none of them can run it.
    pub fn unreadable_setting<'a>(&self, demand: &Demand<'a>) -> Option<&'a str> {
        let (make, _) =
            self.with_fitting_devices(demand).next().filter(|_| self.fitting(demand).next().is_none())?;
        demand
            .needs
            .added_settings
            .iter()
            .find(|name| !make.added_settings.contains(*name))
            .map(String::as_str)
    }

    fn fitting<'a>(&'a self, demand: &Demand) -> impl Iterator<Item = &'a Pool> {
        let pools = self.with_fitting_devices(demand);
        pools
            .filter(|(make, _)| demand.needs.added_settings.is_subset(&make.added_settings))
            .map(|(_, pool)| pool)
    }

    fn with_fitting_devices<'a>(&'a self, demand: &Demand) -> impl Iterator<Item = (&'a Make, &'a Pool)> {
        let Needs { host_only, requires, .. } = demand.needs;
        let is_named = demand.model.is_some() || requires.model.is_some();
        let fits = move |make: &Make| {
            let of_kind = match (make.kind, requires.kind) {
                (kind, _) if *host_only || kind == Kind::Host => return *host_only && kind == Kind::Host,
                (kind, Some(wanted)) => (kind == Kind::Cuda) == (wanted == DeviceKind::Cuda),
                (Kind::Cpu, None) => is_named || !(self.has_seen_gpu || self.awaits_gpu),
                (_, None) => true,
            };
            of_kind
                && demand.model.is_none_or(|model| model == make.model)
                && requires.admits(&make.model, make.memory_gb)
        };
        self.pools.iter().filter(move |(make, _)| fits(make))
    }
}
