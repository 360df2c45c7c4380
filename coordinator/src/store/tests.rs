//! What every store must do.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::{Store, Visit, Write};

/// Tables, keys and values, in the order of a load.
pub type Contents = Vec<((String, String), Vec<u8>)>;

pub fn contents(load: impl FnOnce(Visit) -> anyhow::Result<()>) -> Contents {
    let mut found = Vec::new();
    let mut visit = |table: &str, key: &str, value: &[u8]| {
        found.push(((table.to_owned(), key.to_owned()), value.to_vec()));
        Ok(())
    };
    load(&mut visit).unwrap();
    found
}

pub fn put(key: impl ToString, bytes: usize) -> Write {
    let value = (0..bytes).map(|index| ((index + bytes) % 251) as u8).collect();
    Write { table: "tasks", key: key.to_string(), value: Some(value) }
}

/// Commits of every shape, each compared with a map, in a store that is opened again now and then.
pub fn keeps_what_a_map_would<S: Store>(mut open: impl FnMut() -> S) {
    let write = (
        prop::sample::select(&["sweeps", "task", "tasks"][..]),
        prop::sample::select(&["", "a", "a/1", "a\0", "b c", "é", "../leader"][..]),
        prop::option::weighted(0.7, prop::collection::vec(any::<u8>(), 0..4)),
    );
    let write = write.prop_map(|(table, key, value)| Write { table, key: key.into(), value });
    let random = prop::collection::vec(prop::collection::vec(write, 0..8), 20);
    let mut commits = random.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let delete = |write| Write { value: None, ..write };
    // Around and beyond etcd's limits on a request: 128 operations and 1.5 MiB.
    commits.extend((125..=129).map(|count| (0..count).map(|key| put(key, count)).collect()));
    commits.extend([
        (0..1500).map(|key| put(key, 1500)).collect(),
        (0..1400).map(|key| delete(put(key, 0))).collect(),
        vec![put("large", 3 << 20), put("large/1", 1 << 20)],
        vec![put("large", 5 << 20), put("large", (1 << 20) + 1)],
        vec![put("large", 1), delete(put("large/1", 0))],
        vec![put("large/1", 300_000)],
    ]);

    let mut map = BTreeMap::new();
    for some in commits.chunks(3) {
        let mut store = open();
        assert!(contents(|visit| store.load(visit)) == Vec::from_iter(map.clone()));
        for writes in some {
            store.commit(writes).unwrap();
            for Write { table, key, value } in writes.iter().cloned() {
                match value {
                    Some(value) => map.insert((table.to_owned(), key), value),
                    None => map.remove(&(table.to_owned(), key)),
                };
            }
            assert!(contents(|visit| store.load(visit)) == Vec::from_iter(map.clone()));
        }
    }
}
