//! How the ranks of a job meet, and keep to the same decisions.

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;
use sedcoord_model::{Alone, Collective};
use sedcoord_native::group::{Backend, Group, Rendezvous};
use sedcoord_proto::{Phase, RankOrder, rank_event};
use tch::{Device, Tensor};

use crate::link;
use crate::pulse::Pulse;

/// One rank may spend hours on features that another finds cached. It is the agent that ends an attempt which has
/// stopped reporting, so c10d's own limit only has to stay out of the way.
const COLLECTIVE_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
const PULSE_INTERVAL: Duration = Duration::from_millis(250);

/// This process among a job's ranks.
pub struct Ranks {
    pub collective: Box<dyn Collective>,
    device: Device,
}

impl Ranks {
    /// Waits for the job's other ranks, which are started once rank 0 has said where it listens. It reports nothing
    /// meanwhile, so ranks that cannot reach each other run into the agent's deadline.
    pub fn meet(order: &RankOrder, device: Device) -> anyhow::Result<Ranks> {
        if order.world == 1 {
            return Ok(Ranks::alone(device));
        }
        let address: IpAddr =
            order.address.parse().context("the order has no address for the collectives")?;
        let rendezvous = if order.rank == 0 {
            let listener =
                TcpListener::bind((address, 0)).with_context(|| format!("cannot listen on {address}"))?;
            link::send(rank_event::Kind::Listening(listener.local_addr()?.to_string()));
            Rendezvous::Host(listener)
        } else {
            Rendezvous::Guest(
                order.rank as usize,
                order.rendezvous.parse().context("the order has no rendezvous")?,
            )
        };
        let backend = if order.gloo { Backend::Gloo } else { Backend::Nccl };
        let group = Group::join(backend, rendezvous, order.world as usize, address, COLLECTIVE_TIMEOUT);
        let ranks = Ranks { collective: Box::new(group), device };
        // NCCL connects only when it is first used.
        ranks.poll(0);
        Ok(ranks)
    }

    /// Runs `prepare`, and then waits for the ranks that take longer. That wait counts as progress only while one
    /// of them makes some, so the agent's deadline bounds it whatever becomes of them or of the network.
    pub fn prepare_together<T>(
        &self,
        order: &RankOrder,
        prepare: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if self.collective.is_trivial() {
            return prepare();
        }
        let (pulse, waiting) =
            (self.connect_pulse(order).context("cannot reach the other ranks")?, &AtomicBool::new(false));
        std::thread::scope(|scope| {
            let (_unfinished, finished) = mpsc::channel::<()>();
            scope.spawn(move || {
                while finished.recv_timeout(PULSE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    let waiting = waiting.load(Ordering::Relaxed);
                    if pulse.beat(!waiting && link::take_sent()) && waiting {
                        drop(link::enter(Phase::Features));
                    }
                }
            });
            let prepared = prepare()?;
            waiting.store(true, Ordering::Relaxed);
            self.poll(0);
            Ok(prepared)
        })
    }

    fn connect_pulse(&self, order: &RankOrder) -> anyhow::Result<Pulse> {
        let peers = if self.is_first() {
            let listener = TcpListener::bind((order.address.as_str(), 0))?;
            self.poll(listener.local_addr()?.port().into());
            listener.incoming().take(self.collective.world() - 1).collect::<Result<_, _>>()?
        } else {
            let first: SocketAddr = order.rendezvous.parse()?;
            vec![TcpStream::connect((first.ip(), self.poll(0)[0] as u16))?]
        };
        Ok(Pulse::new(peers, self.is_first())?)
    }

    pub fn alone(device: Device) -> Ranks {
        Ranks { collective: Box::new(Alone), device }
    }

    /// Rank 0 writes the job's files.
    pub fn is_first(&self) -> bool {
        self.collective.rank() == 0
    }

    /// Every rank's `value`, by rank.
    pub fn poll(&self, value: u32) -> Vec<u32> {
        if self.collective.is_trivial() {
            return vec![value];
        }
        let own = Tensor::from_slice(&[i64::from(value)]).to(self.device);
        let values = self.assemble(&own, self.collective.rank(), self.collective.world());
        Vec::<i64>::try_from(values).expect("a list").into_iter().map(|value| value as u32).collect()
    }

    /// All `rows` of a tensor, of which this rank holds `own`, from row `first` on.
    pub fn assemble(&self, own: &Tensor, first: usize, rows: usize) -> Tensor {
        let mut size = own.size();
        let len = std::mem::replace(&mut size[0], rows as i64);
        let mut whole = Tensor::zeros(size, (own.kind(), self.device));
        whole.narrow(0, first as i64, len).copy_(own);
        self.collective.sum(&mut whole);
        whole
    }
}
