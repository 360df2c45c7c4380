//! Stands in for the election in a build without etcd.

use std::net::SocketAddr;

use super::office::Office;
use crate::BadInput;
use crate::store::etcd_options::EtcdOptions;

pub(super) enum Candidacy {}

impl Candidacy {
    pub fn new(_: &EtcdOptions, _: SocketAddr, _: bool) -> Result<Self, BadInput> {
        Err(BadInput(
            "this coord was built without etcd; build it with `make build`, or install protoc and give cargo `--features etcd`"
                .into(),
        ))
    }

    pub async fn pursue(self, _: Office) -> anyhow::Result<()> {
        match self {}
    }
}
