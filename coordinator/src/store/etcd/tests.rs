//! The store and the election, against a real etcd.

use std::thread;

use clap::Parser;
use etcd_client::Client;
use sedcoord_services::{Etcd, Flow, Proxy, free_address, wait_for};
use tokio::runtime::Runtime;

use super::*;
use crate::store::etcd_options::EtcdOptions;
use crate::store::tests::{contents, keeps_what_a_map_would, put};

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    etcd: EtcdOptions,
}

struct Bench {
    etcd: Etcd,
    runtime: Runtime,
    /// Kept, so that a deposed store goes on believing that it leads.
    mandates: Vec<Mandate>,
}

impl Bench {
    fn new(options: &[&str]) -> Self {
        let etcd = Etcd::start_at(vec![format!("http://{}", free_address())], options);
        Self { etcd, runtime: Runtime::new().unwrap(), mandates: Vec::new() }
    }

    fn client(&self) -> Client {
        self.runtime.block_on(Client::connect(self.etcd.urls(), None)).unwrap()
    }

    fn election(&self, url: &str) -> Election {
        let arguments = Arguments::parse_from(["", "--election-seconds", "600", "--etcd", url]);
        Election::new(Settings::check(&arguments.etcd).unwrap())
    }

    /// Deposes any leader, and opens the store by way of `url`.
    fn take_over_at(&mut self, url: &str) -> EtcdStore {
        self.runtime.block_on(self.client().delete("/sedcoord/leader", None)).unwrap();
        let mut election = self.election(url);
        let (mandate, fence) = wait_for(|| self.runtime.block_on(election.stand("here")).ok().flatten());
        self.mandates.push(mandate);
        EtcdStore::open(fence).unwrap()
    }

    fn take_over(&mut self) -> EtcdStore {
        self.take_over_at(&self.etcd.urls()[0])
    }

    fn count(&self, folder: &str) -> i64 {
        let options = Some(GetOptions::new().with_prefix().with_count_only());
        self.runtime.block_on(self.client().get(format!("/sedcoord/{folder}"), options)).unwrap().count()
    }
}

fn sizes(store: &mut EtcdStore) -> Vec<usize> {
    contents(|visit| store.load(visit)).iter().map(|(_, value)| value.len()).collect()
}

#[test]
fn it_keeps_what_a_map_would() {
    let mut bench = Bench::new(&[]);
    keeps_what_a_map_would(|| bench.take_over());
    assert_eq!((bench.count("journal/"), bench.count("parts/")), (0, 1));
}

#[test]
fn a_load_goes_on_past_one_page() {
    let mut bench = Bench::new(&[]);
    let mut store = bench.take_over();
    store.commit(&Vec::from_iter((0..=PAGE_KEYS).map(|key| put(key, 1)))).unwrap();
    assert_eq!(sizes(&mut store).len() as i64, PAGE_KEYS + 1);
}

#[test]
fn one_leads_at_a_time_and_a_deposed_one_can_neither_write_nor_read() {
    let mut bench = Bench::new(&[]);
    let mut deposed = bench.take_over();
    deposed.commit(&[put("a", 1)]).unwrap();
    let mut rival = bench.election(&bench.etcd.urls()[0]);
    assert!(bench.runtime.block_on(rival.stand("there")).unwrap().is_none());
    assert_eq!(bench.runtime.block_on(rival.leader()).unwrap().as_deref(), Some("here"));

    let mut leader = bench.take_over();
    assert!(deposed.commit(&[put("a", 2)]).unwrap_err().to_string().contains("no longer the leader"));
    assert!(deposed.load(&mut |_, _, _| Ok(())).is_err());
    assert_eq!(sizes(&mut leader), [1]);
}

#[test]
fn a_commit_that_is_cut_off_anywhere_is_all_or_nothing_even_if_the_rest_arrives_late() {
    let mut bench = Bench::new(&[]);
    let writes = |bytes| Vec::from_iter((0..400).map(|key| put(key, bytes)));
    bench.take_over().commit(&writes(4000)).unwrap();
    let mut outcomes = Vec::new();
    // The journal and the records take 1.6 MB each.
    for (bytes, cut_after) in [(4001, 500_000), (4002, 1_400_000), (4003, 1_900_000), (4004, 2_900_000)] {
        let network = Proxy::to(&bench.etcd.urls());
        let mut store = bench.take_over_at(&network.address.to_string());
        network.set(Flow::For(cut_after));
        let commit = thread::spawn(move || store.commit(&writes(bytes)));
        wait_for(|| (network.flow() == Flow::Cut).then_some(()));
        let mut successor = bench.take_over();
        let found = sizes(&mut successor);
        assert_eq!(found, vec![found[0]; 400]);
        outcomes.push(found[0]);
        network.set(Flow::Open);
        assert!(commit.join().unwrap().is_err());
        assert_eq!((sizes(&mut successor), bench.count("journal/")), (found, 0));
    }
    assert_eq!(outcomes, [4000, 4000, 4003, 4004]);
}

#[test]
fn a_write_that_times_out_counts_once_whether_it_was_lost_or_its_answer() {
    let mut bench = Bench::new(&[]);
    for flow in [Flow::Deaf, Flow::Cut] {
        let network = Proxy::to(&bench.etcd.urls());
        let mut store = bench.take_over_at(&format!("{},{}", network.address, bench.etcd.urls()[0]));
        let key = format!("{flow:?}");
        network.set(flow);
        store.commit(&[put(&key, 1)]).unwrap();
        store.commit(&[put(&key, 2)]).unwrap();
        network.set(Flow::Open);
        store.commit(&[put("other", 2)]).unwrap();
        let stored =
            bench.runtime.block_on(bench.client().get(format!("/sedcoord/records/tasks/{key}"), None));
        let stored = stored.unwrap().take_kvs().remove(0);
        assert_eq!((stored.version(), stored.value().len()), (2, 2));
    }
}

#[test]
fn history_is_compacted() {
    let mut bench = Bench::new(&[]);
    let mut store = bench.take_over();
    let at = |revision| {
        let options = Some(GetOptions::new().with_revision(revision));
        bench.runtime.block_on(bench.client().get("/sedcoord/records/tasks/a", options))
    };
    store.history_bytes = HISTORY_BYTES - 3000;
    store.commit(&[put("a", 1000)]).unwrap();
    let first = at(0).unwrap().kvs()[0].mod_revision();
    store.commit(&[put("a", 1000)]).unwrap();
    assert!(at(first).is_ok());
    store.commit(&[put("a", 1000)]).unwrap();
    assert!(at(first).unwrap_err().to_string().contains("compacted"));
}

#[test]
fn a_quota_that_history_fills_is_freed_and_one_that_records_fill_loses_nothing() {
    let mut bench = Bench::new(&["--quota-backend-bytes", "3000000", "--backend-batch-limit", "1"]);
    let mut store = bench.take_over();
    for round in 0..30 {
        store.commit(&[put("a", 200_000 + round)]).unwrap();
    }
    let (stored, error) =
        (0..).find_map(|key| Some((key, store.commit(&[put(key, 200_000)]).err()?))).unwrap();
    assert!(error.to_string().contains("--quota-backend-bytes"), "{error:#}");

    // The alarm outlasts a restart with a larger quota.
    bench.etcd.kill(0);
    bench.etcd.options.clear();
    bench.etcd.revive();
    let mut store = bench.take_over();
    let found = sizes(&mut store);
    assert!(stored > 5 && found.len() > stored && found.last() == Some(&200_029), "{stored} {found:?}");
    store.commit(&[put("b", 1)]).unwrap();
}
