//! Reads the messages with which libtorch and the libraries under it fail. They come with no error codes.

/// How the message of a failure among a job's ranks begins.
pub(crate) const COLLECTIVE_FAILED: &str = "the ranks cannot reach each other";

const OUT_OF_MEMORY: [&str; 7] = [
    "out of memory",
    "can't allocate memory",
    "Cannot allocate memory",
    "std::bad_alloc",
    "_ALLOC_FAILED",
    "_ALLOCATION_FAILED",
    "CUDA_ERROR_OUT_OF_MEMORY",
];

const MACHINE: [&str; 12] = [
    COLLECTIVE_FAILED,
    "CUDA error",
    "CUDA_ERROR",
    "CUDA driver",
    "CUBLAS_STATUS",
    "CUDNN_STATUS",
    "cuDNN error",
    "cuFFT error",
    // oneDNN says no more than this when it cannot get memory for the code that it generates.
    "could not create a primitive",
    // These are how Rust prints an error of the operating system.
    "(os error",
    "Os { code",
    // The message of the thread itself is lost, so its cause is unknown.
    "a scoped thread panicked",
];

/// What a failure is due to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The host or the device has too little memory.
    OutOfMemory,
    /// The device, its driver, the network or a disk failed, so another attempt may work.
    Machine,
    /// The operation cannot be done with its arguments, on any machine.
    Operation,
}

impl Cause {
    /// Goes by the words of the message.
    pub fn of(message: &str) -> Cause {
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        match (has(&OUT_OF_MEMORY), has(&MACHINE)) {
            (true, _) => Cause::OutOfMemory,
            (false, true) => Cause::Machine,
            (false, false) => Cause::Operation,
        }
    }
}

/// The message without the C++ backtrace that libtorch appends.
pub fn without_backtrace(message: &str) -> &str {
    let starts = ["Exception raised from", "frame #0"].into_iter().filter_map(|start| message.find(start));
    message[..starts.min().unwrap_or(message.len())].trim()
}
