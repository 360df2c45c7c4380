//! Starts real servers on loopback for the tests. Each is killed when its value is dropped, and one that is not on
//! `PATH` fails the test.

mod etcd;
mod proxy;
mod s3;
mod service;
mod slurm;

pub use etcd::Etcd;
pub use proxy::{Flow, Proxy};
pub use s3::S3;
pub use service::{Service, free_address, wait_for};
pub use slurm::Slurm;
