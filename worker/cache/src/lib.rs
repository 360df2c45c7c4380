//! The memory-mapped feature cache.
