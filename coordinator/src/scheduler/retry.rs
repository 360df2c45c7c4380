//! Whether a task gets another attempt, and where.

use std::collections::BTreeSet;

use sedcoord_proto::attempt::End;
use sedcoord_proto::failure::Kind;
use sedcoord_proto::{Attempt, Failure, TaskRecord};

/// Attempts that a machine's failure ended before they stored a new checkpoint.
const MAX_FRUITLESS_ATTEMPTS: usize = 3;
const MAX_OUT_OF_MEMORY: usize = 2;

/// Why the task has failed for good, after an attempt that did not succeed; `None` if it is tried again.
pub(super) fn final_failure(record: &TaskRecord, can_move: impl FnOnce() -> bool) -> Option<Failure> {
    let attempts = counted(record);
    let failure = attempts.last()?.failure.as_ref()?;
    let alike =
        attempts.iter().filter(|attempt| attempt.failure.as_ref().is_some_and(|f| f.kind == failure.kind));
    let because = |reason: String| Failure::new(failure.kind(), format!("{reason}: {}", failure.message));
    match failure.kind() {
        Kind::Input | Kind::Job => Some(failure.clone()),
        Kind::OutOfMemory => {
            (alike.count() >= MAX_OUT_OF_MEMORY).then(|| because("out of memory again".into()))
        }
        Kind::StaleFiles => {
            (!can_move()).then(|| because("no worker has the files that were inspected; submit again".into()))
        }
        Kind::Machine => (alike.filter(|attempt| !attempt.progressed).count() >= MAX_FRUITLESS_ATTEMPTS)
            .then(|| because(format!("{MAX_FRUITLESS_ATTEMPTS} attempts made no progress"))),
    }
}

/// The task goes to one of these only if there is no other, or a broken worker, being always free, would use
/// up its attempts.
pub(super) fn workers_to_avoid(record: &TaskRecord) -> BTreeSet<String> {
    let failed = counted(record).iter().filter(|attempt| attempt.end() == End::Failed);
    failed.map(|attempt| attempt.ranks[attempt.failed_rank as usize].worker.clone()).collect()
}

fn counted(record: &TaskRecord) -> &[Attempt] {
    &record.attempts[record.forgiven_attempts as usize..]
}
