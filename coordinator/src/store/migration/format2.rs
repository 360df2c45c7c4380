//! From format 2 to 3: each submission gains its trials' identities, and its settings say how its data was split.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use prost::Message;
use sedcoord_proto::plan_change::Kind;
use sedcoord_proto::{Identities, InspectResult, PlanChange, SweepRecord, TaskRecord};
use serde_json::Value;

use super::format2_identities::Reads;
use crate::store::Write;

const CHANGES: &str = "changes";
const SWEEPS: &str = "sweeps";
const TASKS: &str = "tasks";

/// What has been learnt from the records so far.
#[derive(Default)]
pub(super) struct Step {
    submissions: BTreeMap<u64, Submission>,
    inspections: HashMap<String, InspectResult>,
}

#[derive(Default)]
struct Submission {
    /// Without its sweep, which is large and no longer needed.
    record: SweepRecord,
    changes: usize,
    submitted_trials: Vec<Reads>,
    added_trials: Vec<Reads>,
}

impl Step {
    /// What takes the record's place, unless it stays as it is.
    pub fn convert(&mut self, table: &str, key: &str, bytes: &[u8]) -> anyhow::Result<Option<Write>> {
        let replacement = |table, bytes| Write { table, key: key.into(), value: Some(bytes) };
        Ok(match table {
            CHANGES => {
                self.convert_change(key, Message::decode(bytes)?)?.map(|new| replacement(CHANGES, new))
            }
            SWEEPS => Some(replacement(SWEEPS, self.convert_sweep(Message::decode(bytes)?)?)),
            TASKS => {
                let record = TaskRecord::decode(bytes)?;
                self.inspections.extend(record.inspected().map(|found| (key.to_owned(), found.clone())));
                None
            }
            _ => None,
        })
    }

    /// One more change for each submission, with the identities that its release computed at every start.
    pub fn added_records(&self) -> impl Iterator<Item = Write> {
        self.submissions.iter().map(|(number, submission)| {
            let trials = submission.submitted_trials.iter().chain(&submission.added_trials).zip(0..);
            let trials =
                trials.map(|(reads, index)| reads.identity(index, &submission.record, &self.inspections));
            let change = PlanChange { kind: Some(Kind::Identities(Identities { trials: trials.collect() })) };
            let key = format!("{number}/{:09}", submission.changes);
            Write { table: CHANGES, key, value: Some(change.encode_to_vec()) }
        })
    }

    fn convert_change(&mut self, key: &str, mut change: PlanChange) -> anyhow::Result<Option<Vec<u8>>> {
        let (number, _) = key.split_once('/').context("its key names no submission")?;
        let submission = self.submissions.entry(number.parse()?).or_default();
        submission.changes += 1;
        let Some(Kind::AddedTrialJson(json)) = &mut change.kind else { return Ok(None) };
        let mut trial: Value = serde_json::from_str(json)?;
        submission.added_trials.push(convert_trial(&mut trial)?);
        *json = trial.to_string();
        Ok(Some(change.encode_to_vec()))
    }

    fn convert_sweep(&mut self, mut record: SweepRecord) -> anyhow::Result<Vec<u8>> {
        let mut sweep: Value = serde_json::from_str(&std::mem::take(&mut record.sweep_json))?;
        let trials = sweep.get_mut("trials").and_then(Value::as_array_mut).context("it has no trials")?;
        let submission = self.submissions.entry(record.submission).or_default();
        submission.submitted_trials = trials.iter_mut().map(convert_trial).collect::<anyhow::Result<_>>()?;
        submission.record = record.clone();
        Ok(SweepRecord { sweep_json: sweep.to_string(), ..record }.encode_to_vec())
    }
}

/// Returns what the trial's tasks read before it was converted.
fn convert_trial(trial: &mut Value) -> anyhow::Result<Reads> {
    let reads = Reads::of(&trial["settings"])?;
    let data =
        trial.pointer_mut("/settings/data").and_then(Value::as_object_mut).context("it names no data")?;
    data.insert("split_by".into(), "classes".into());
    Ok(reads)
}
