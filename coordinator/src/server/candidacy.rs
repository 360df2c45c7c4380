//! A coordinator among several: it follows the leader, stands when there is none, and leads when it has won.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use sedcoord_proto::address::Address;
use tokio::time::{Instant, sleep};

use super::office::{Office, REST, is_bug};
use super::preload::Preload;
use super::standing::Role;
use super::term::Term;
use crate::BadInput;
use crate::store::etcd::{Election, EtcdStore, Failure, Fence, Mandate, Settings};
use crate::store::etcd_options::EtcdOptions;

/// How often a standby asks who leads.
const POLL: Duration = Duration::from_millis(200);
const ELECTING: &str = "a leader is being elected";

pub(super) struct Candidacy {
    election: Election,
    /// At which the others reach this coordinator.
    url: String,
    tls: bool,
    preload: Option<Preload>,
}

impl Candidacy {
    /// For an API that listens at `listen`. Contacts nobody.
    pub fn new(options: &EtcdOptions, listen: SocketAddr, tls: bool) -> Result<Self, BadInput> {
        let election = Election::new(Settings::check(options).map_err(BadInput::of)?);
        let url = advertised(options.advertise.as_deref(), listen, tls).map_err(BadInput::of)?;
        Ok(Self { election, url, tls, preload: None })
    }

    /// Runs until the server is stopped, or finds that it does not belong in this cluster.
    pub async fn pursue(mut self, office: Office) -> anyhow::Result<()> {
        let Some(joined) = office.unless_stopped(self.join(&office)).await else { return Ok(()) };
        joined?;
        while let Some((mandate, fence)) = office.unless_stopped(self.follow(&office)).await {
            let mut term = None;
            let ended = office.unless_stopped(self.lead(&office, mandate, fence, &mut term)).await;
            if let Some(error) = &ended {
                office.announce(Role::Unfit(format!("it has stepped down: {error:#}")));
            }
            // The mandate is gone, so the engine stores nothing more, and the others need not wait for it to end.
            self.resign().await;
            if let Some(term) = term {
                term.end().await.ok();
            }
            match ended {
                Some(error) if is_bug(&error) => return Err(error),
                _ => office.unless_stopped(sleep(REST)).await,
            };
        }
        // It may have won just as it was stopped.
        self.resign().await;
        Ok(())
    }

    /// Waits for etcd. What waiting would not mend is an error.
    async fn join(&mut self, office: &Office) -> Result<(), BadInput> {
        while let Err(error) = check_cluster(&mut self.election, office).await {
            if error.is::<BadInput>() || error.downcast_ref().is_some_and(Failure::is_refusal) {
                return Err(BadInput::of(error));
            }
            office.announce(Role::Unfit(format!("{error:#}")));
            sleep(2 * POLL).await;
        }
        Ok(())
    }

    /// Until it has won.
    async fn follow(&mut self, office: &Office) -> (Mandate, Fence) {
        let (mut answered_at, mut unfit) = (Instant::now(), false);
        loop {
            let round = match self.election.leader().await {
                Ok(Some(leader)) => {
                    office.announce(self.role_under(&leader));
                    // It only saves time, so a standby that cannot do it is fit all the same.
                    Preload::update(&mut self.preload, &mut self.election).await.ok();
                    Ok(None)
                }
                Ok(None) => {
                    // A full etcd answers reads, and it is standing that fails.
                    if !unfit {
                        office.announce(Role::Between(ELECTING));
                    }
                    self.election.stand(&self.url).await
                }
                Err(failure) => Err(failure),
            };
            match round {
                Ok(Some(won)) => return won,
                Ok(None) => (answered_at, unfit) = (Instant::now(), false),
                // A shorter silence is no reason to cut the connections that go through here.
                Err(failure) if answered_at.elapsed() > self.election.lease() => {
                    office.announce(Role::Unfit(failure.to_string()));
                    unfit = true;
                    sleep(2 * POLL).await;
                }
                Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    /// Says why the term is over, and leaves it in `term` for the caller to end.
    async fn lead(
        &mut self,
        office: &Office,
        mandate: Mandate,
        fence: Fence,
        term: &mut Option<Term>,
    ) -> anyhow::Error {
        office.announce(Role::Between("the new leader is loading the state"));
        let preload = self.preload.take();
        let open = || {
            let store = EtcdStore::open(fence)?;
            let cluster = preload.and_then(|preload| preload.finish(&store));
            Ok((store, cluster))
        };
        let serve = async {
            match Term::begin(&office.config, &office.artifacts, open).await {
                Ok(begun) => {
                    office.announce(begun.role());
                    term.insert(begun).failure().await
                }
                Err(error) => error,
            }
        };
        tokio::select! {
            error = self.election.keep(mandate) => error,
            error = serve => error,
        }
    }

    async fn resign(&mut self) {
        if let Err(failure) = self.election.resign().await {
            tracing::warn!("the others must wait for the lease to end: {failure}");
        }
    }

    fn role_under(&self, leader: &str) -> Role {
        match Address::parse(leader, 0) {
            // This address led before a restart, and its lease has yet to end.
            _ if leader == self.url => Role::Between(ELECTING),
            // Passing plain gRPC on to another machine would show the token to the network.
            Some(address) if address.tls == Some(self.tls) && (self.tls || address.is_loopback()) => {
                Role::Standby(address)
            }
            _ => Role::Unfit(format!(
                "the leader is {leader} and this is {}: all or none must use TLS",
                self.url
            )),
        }
    }
}

/// A leader with artifacts of its own would take in files that its successors cannot find. So the first coordinator
/// leaves a mark among the artifacts and its name in etcd, and every other must find it.
async fn check_cluster(election: &mut Election, office: &Office) -> anyhow::Result<()> {
    election.check_format().await?;
    let mark = election.agree("artifacts", office.artifacts.leave_mark()).await?;
    ensure!(
        office.artifacts.has_mark(&mark).await?,
        BadInput(format!(
            "this cluster's artifacts are not here, since the file {mark} is missing. Give every coordinator the \
             same --artifacts, in S3 or on a shared volume. If the artifacts are gone for good, delete the key {} \
             in etcd",
            election.key("artifacts")
        ))
    );
    office.artifacts.expect_mark(mark);
    Ok(())
}

fn advertised(given: Option<&str>, listen: SocketAddr, tls: bool) -> anyhow::Result<String> {
    let text = match given {
        Some(text) => text.trim().to_owned(),
        None if listen.ip().is_unspecified() => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        None => listen.to_string(),
    };
    let address = Address::parse(&text, listen.port())
        .filter(|address| !address.name().parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_unspecified()))
        .with_context(|| {
            format!("the other coordinators cannot reach {text:?}; give --advertise HOST[:PORT]")
        })?;
    ensure!(
        tls || address.is_loopback(),
        "--advertise {text} is not on loopback, so it needs --listen or --tls"
    );
    Ok(address.url(tls))
}
