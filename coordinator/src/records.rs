//! How records lie in the store's tables.

use anyhow::Context;
use prost::Message;

use crate::cluster::Records;
use crate::store::{Visit, Write};

const SWEEPS: &str = "sweeps";
const TASKS: &str = "tasks";

impl Records {
    /// Decodes everything that `load` visits.
    pub fn load(load: impl FnOnce(Visit) -> anyhow::Result<()>) -> anyhow::Result<Self> {
        let mut records = Self::default();
        load(&mut |table, key, bytes| {
            let damaged = || format!("the stored record {table}/{key} is damaged");
            match table {
                SWEEPS => records.sweeps.push(Message::decode(bytes).with_context(damaged)?),
                TASKS => records.tasks.push(Message::decode(bytes).with_context(damaged)?),
                _ => anyhow::bail!(damaged()),
            }
            Ok(())
        })?;
        Ok(records)
    }

    /// What stores them.
    pub fn writes(&self) -> Vec<Write> {
        let put = |table, key: &str, value| Write { table, key: key.into(), value: Some(value) };
        let sweeps = self.sweeps.iter().map(|sweep| put(SWEEPS, &sweep.name, sweep.encode_to_vec()));
        let tasks = self.tasks.iter().map(|task| put(TASKS, &task.asked().id, task.encode_to_vec()));
        sweeps.chain(tasks).collect()
    }
}
