//! Sorts what went wrong by who can mend it, which decides whether a task is tried again.

use std::panic::{self, AssertUnwindSafe};

use sedcoord_native::errors::{Cause, without_backtrace};
use sedcoord_proto::Failure;
use sedcoord_proto::failure::Kind;

/// What the user gave is wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// The job would go the same way again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JobFailed(pub String);

/// The message of a panic.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Panic(String);

/// Runs `work`, which like all `tch` code reports libtorch's failures by panicking.
pub fn catching<T>(work: impl FnOnce() -> T) -> anyhow::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let text =
            payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        // The log has the whole message already, with the backtrace and the way that `tch` wraps libtorch's words.
        let message = without_backtrace(text.unwrap_or("a panic"));
        let message = message.trim_start_matches("called `Result::unwrap()` on an `Err` value: Torch(\"");
        Panic(message.trim_end_matches("\\n").into()).into()
    })
}

/// Repeats `write` for as long as the disk is full. It reports no progress meanwhile, so the agent's deadline
/// ends the wait.
pub fn with_room(mut write: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut warned = false;
    loop {
        match write() {
            Err(error) if is_disk_full(&error) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!("waiting for room: {error:#}");
                }
                std::thread::sleep(sedcoord_agent::ROOM_RETRY);
            }
            outcome => return outcome,
        }
    }
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(sedcoord_data::Error::Write { cause, .. }) => {
            sedcoord_agent::is_disk_full(&std::io::Error::from(cause.kind()).into())
        }
        _ => sedcoord_agent::is_disk_full(error),
    }
}

pub fn is_bad_input(error: &anyhow::Error) -> bool {
    error.is::<BadInput>()
        || matches!(error.downcast_ref(), Some(sedcoord_extractors::Error::Input(_)))
        || matches!(error.downcast_ref(), Some(sedcoord_data::Error::Input(_)))
}

pub fn classify(error: &anyhow::Error) -> Failure {
    let message = format!("{error:#}");
    let kind = match error.downcast_ref() {
        Some(sedcoord_data::Error::Stale { .. }) => Kind::StaleFiles,
        _ if is_bad_input(error) => Kind::Input,
        _ if error.is::<JobFailed>() || error.is::<sedcoord_metrics::Error>() => Kind::Job,
        _ if Cause::of(&message) == Cause::OutOfMemory => Kind::OutOfMemory,
        // Jobs are deterministic, so a broken assertion or a refused operation would come again.
        _ if error.is::<Panic>() && Cause::of(&message) == Cause::Operation => Kind::Job,
        _ => Kind::Machine,
    };
    Failure { kind: kind.into(), message }
}

#[cfg(test)]
mod tests {
    use tch::{Device, Tensor};

    use super::*;

    #[test]
    fn a_failed_allocation_is_out_of_memory_and_has_no_backtrace() {
        let error = catching(|| Tensor::empty([1 << 45], (tch::Kind::Double, Device::Cpu))).unwrap_err();
        let failure = classify(&error);
        assert_eq!(failure.kind(), Kind::OutOfMemory, "{}", failure.message);
        assert!(!failure.message.contains("frame #"));
    }

    #[test]
    fn a_panic_is_tried_again_only_if_the_machine_may_have_caused_it() {
        let kind = |work: &dyn Fn()| classify(&catching(work).unwrap_err()).kind();
        let matrix = Tensor::zeros([2, 3], tch::kind::FLOAT_CPU);
        assert_eq!(kind(&|| drop(matrix.matmul(&matrix))), Kind::Job);
        assert_eq!(kind(&|| drop(std::fs::read("/").unwrap())), Kind::Machine);
        assert_eq!(kind(&|| panic!("CUDA error: uncorrectable ECC error encountered")), Kind::Machine);
        assert_eq!(kind(&|| panic!("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")), Kind::OutOfMemory);
    }
}
