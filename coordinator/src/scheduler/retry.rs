//! Whether a task gets another attempt, and where.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::attempt::End;
use sedcoord_proto::failure::Kind;
use sedcoord_proto::{Attempt, Failure, TaskRecord, device};

use super::Millis;

/// Attempts that a machine's failure ended before they stored a new checkpoint.
const MAX_FRUITLESS_ATTEMPTS: usize = 3;
/// Likewise for a lack of memory, which on a shared machine may be due to another process.
const MAX_OUT_OF_MEMORY: usize = 2;
/// The data may be absent from some workers only, so a failed inspection goes to the next, up to this many.
const MAX_FAILED_INSPECTIONS: usize = 32;
/// Absent data is noticed at once. Inspections that take this long to fail have read the data and found it wrong.
const MAX_FAILED_INSPECTION_TIME: Millis = 30_000;

/// Why the task has failed for good, after an attempt that did not succeed; `None` if it is tried again.
pub(super) fn final_failure(record: &TaskRecord, can_move: impl FnOnce() -> bool) -> Option<Failure> {
    let attempts = counted(record);
    let failure = attempts.last()?.failure.as_ref()?;
    let alike =
        attempts.iter().filter(|attempt| attempt.failure.as_ref().is_some_and(|f| f.kind == failure.kind));
    let because = |reason: String| Failure::new(failure.kind(), format!("{reason}: {}", failure.message));
    match failure.kind() {
        Kind::Input if attempts.last()?.ranks[0].on().kind() == device::Kind::Host => {
            let failed = Vec::from_iter(alike);
            let time: Millis =
                failed.iter().map(|attempt| attempt.ended_at.saturating_sub(attempt.started_at)).sum();
            let is_settled = failed.len() >= MAX_FAILED_INSPECTIONS
                || failed.len() > 1 && time >= MAX_FAILED_INSPECTION_TIME;
            (is_settled || !can_move()).then(|| by_worker(&failed))
        }
        Kind::Input | Kind::Job => Some(failure.clone()),
        Kind::OutOfMemory => (alike.filter(|attempt| !attempt.progressed).count() >= MAX_OUT_OF_MEMORY)
            .then(|| because("out of memory again".into())),
        Kind::StaleFiles => (!can_move()).then(|| {
            let Failure { message, .. } = by_worker(&Vec::from_iter(alike));
            Failure::new(
                failure.kind(),
                format!("no worker has the files that were inspected; submit again: {message}"),
            )
        }),
        Kind::Machine => (alike.filter(|attempt| !attempt.progressed).count() >= MAX_FRUITLESS_ATTEMPTS)
            .then(|| because(format!("{MAX_FRUITLESS_ATTEMPTS} attempts made no progress"))),
    }
}

/// What the `failed` attempts said, each distinct message once and with the workers that gave it.
fn by_worker(failed: &[&Attempt]) -> Failure {
    const MAX_NAMED: usize = 3;
    let mut workers = BTreeMap::<&str, BTreeSet<&str>>::new();
    for attempt in failed {
        let message = attempt.failure.as_ref().map_or("", |failure| &failure.message);
        workers.entry(message).or_default().insert(&attempt.ranks[attempt.failed_rank as usize].worker);
    }
    let lines = workers.into_iter().take(MAX_NAMED).map(|(message, workers)| {
        let named = Vec::from_iter(workers.iter().take(MAX_NAMED).copied()).join(", ");
        match workers.len() {
            1 => format!("{message} (on worker {named})"),
            ..=MAX_NAMED => format!("{message} (on workers {named})"),
            count => format!("{message} (on workers {named} and {} more)", count - MAX_NAMED),
        }
    });
    let kind = failed.last().and_then(|attempt| attempt.failure.as_ref()).map_or(Kind::Input, Failure::kind);
    Failure::new(kind, Vec::from_iter(lines).join("\n"))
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
