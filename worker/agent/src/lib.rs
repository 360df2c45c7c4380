//! The worker's connection, child processes and energy meters.
