//! The gRPC API, the stored records and the messages between a worker's agent and its child processes.

pub mod access;
pub mod address;
pub mod artifact;
pub mod credentials;
mod curve;
pub mod log;
mod names;
mod pipe;
mod records;

pub use generated::*;
pub use pipe::{read_message, write_message};

#[allow(clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("sedcoord.v1");
}

/// The `.proto` files as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Part of new tasks' identities and of the cache's keys. Raise it when a change makes the same settings and data
/// give other numbers, so that earlier results are not taken for new ones.
pub const NUMERICS_VERSION: u32 = 3;
