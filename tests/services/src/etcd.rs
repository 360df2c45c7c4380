//! An etcd cluster.

use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;

use crate::{Service, free_address};

/// A cluster of etcd members, with their data in a temporary folder.
pub struct Etcd {
    members: Vec<Member>,
    /// Further options for each member, which apply when it next starts.
    pub options: Vec<String>,
    folder: TempDir,
}

struct Member {
    client_url: String,
    peer: SocketAddr,
    process: Option<Service>,
}

impl Etcd {
    /// Starts `members` of them without TLS, and waits until they take calls.
    pub fn start(members: usize) -> Self {
        Self::start_at((0..members).map(|_| format!("http://{}", free_address())).collect(), &[])
    }

    /// Like [`Etcd::start`], with a member at each of `client_urls`, and further options for all.
    pub fn start_at(client_urls: Vec<String>, options: &[&str]) -> Self {
        let member = |client_url| Member { client_url, peer: free_address(), process: None };
        let mut etcd = Self {
            members: client_urls.into_iter().map(member).collect(),
            options: options.iter().map(|option| option.to_string()).collect(),
            folder: tempfile::tempdir().unwrap(),
        };
        etcd.revive();
        etcd
    }

    /// Where clients reach each member.
    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| member.client_url.clone()).collect()
    }

    /// Ends a member with SIGKILL.
    pub fn kill(&mut self, member: usize) {
        self.members[member].process = None;
    }

    /// Starts every member that is not running, and waits until all take calls.
    pub fn revive(&mut self) {
        let peers = self.members.iter().enumerate();
        let peers: Vec<_> = peers.map(|(name, member)| format!("{name}=http://{}", member.peer)).collect();
        for (name, member) in self.members.iter_mut().enumerate() {
            let (client, peer) = (&member.client_url, format!("http://{}", member.peer));
            let mut command = Command::new("etcd");
            command
                .args(["--name", &name.to_string(), "--initial-cluster", &peers.join(",")])
                .args(["--listen-client-urls", client, "--advertise-client-urls", client])
                .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
                .arg("--data-dir")
                .arg(self.folder.path().join(name.to_string()))
                .args(&self.options);
            member.process.get_or_insert_with(|| Service::start(&mut command));
        }
        for process in self.members.iter_mut().flat_map(|member| &mut member.process) {
            process.wait_until(|process| process.log().contains("ready to serve client requests"));
        }
    }
}
