//! Follows a rank's process from its order to its end.

use std::time::Duration;

use sedcoord_proto::rank_event::Kind;
use sedcoord_proto::report::End;
use sedcoord_proto::{Failure, MeterReading, Phase, RankOrder, Stopped, failure};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use crate::attempt::Attempt;
use crate::child::Child;
use crate::gauge::Gauge;

const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// How a rank ended, and whether that may only follow from another rank's end.
pub(crate) struct Ending {
    pub end: End,
    pub maybe_knock_on: bool,
}

impl Ending {
    pub fn stopped() -> Self {
        Self { end: End::Stopped(Stopped {}), maybe_knock_on: false }
    }

    pub fn machine_failure(message: impl Into<String>) -> Self {
        Self::failed(Failure::new(failure::Kind::Machine, message))
    }

    fn failed(failure: Failure) -> Self {
        Self { end: End::Failure(failure), maybe_knock_on: false }
    }
}

impl Attempt {
    /// Every way out takes a last reading while the process can still be read.
    pub async fn supervise(
        &self,
        child: &mut Child,
        mut order: RankOrder,
        gauge: &mut Gauge,
        checkpoints: &watch::Sender<u64>,
    ) -> Ending {
        let wide = self.start.world > 1;
        // The process loads its libraries while it waits for its order.
        let (mut ordered, mut kill_at) = (false, None);
        let mut ticks = tokio::time::interval(REPORT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut heard_at = Instant::now();
        let ending = loop {
            let event = tokio::select! {
                biased;
                notice = self.notice(), if kill_at.is_none() => {
                    kill_at = Some(notice.kill_at);
                    if notice.preempted {
                        child.terminate();
                    }
                    continue;
                }
                () = sleep_until(kill_at.unwrap_or(heard_at)), if kill_at.is_some() => break Some(Ending::stopped()),
                Some(rendezvous) = self.rendezvous(), if !ordered => {
                    order.rendezvous = rendezvous;
                    child.send(order.clone()).await;
                    ordered = true;
                    continue;
                }
                _ = ticks.tick() => {
                    gauge.sample();
                    self.report(gauge.report(&self.id));
                    // Ranks meet through the coordinator, and its absence is not their fault. Nor is a pause.
                    if gauge.take_paused() || wide && gauge.phase() == Phase::Start && !self.uplink.is_up() {
                        heard_at = Instant::now();
                    }
                    let allowance = self.control.borrow().allowance;
                    if kill_at.is_none() && allowance.is_some_and(|allowance| gauge.has_used(&allowance)) {
                        tracing::info!("{}: it has used its share of the sweep's budget", self.start.label);
                        child.terminate();
                        kill_at = Some(Instant::now() + self.host.grace);
                    }
                    continue;
                }
                event = child.next_event() => event,
                () = sleep_until(heard_at + self.host.deadline) => {
                    let (seconds, phase) = (self.host.deadline.as_secs(), gauge.phase().name());
                    break Some(Ending::machine_failure(format!("no progress for {seconds} s in the {phase} phase")));
                }
            };
            heard_at = Instant::now();
            match event.map(|event| event.map(|event| event.kind)) {
                Some(Ok(Some(Kind::Progress(progress)))) => gauge.advance(progress),
                Some(Ok(Some(Kind::ReadMeter(_)))) => child.send(gauge.reading()).await,
                Some(Ok(Some(Kind::Ping(_)))) => child.send(MeterReading::default()).await,
                Some(Ok(Some(Kind::Checkpointed(checkpoint)))) => {
                    checkpoints.send_modify(|step| *step = checkpoint.step)
                }
                Some(Ok(Some(Kind::Listening(address)))) => {
                    gauge.listening = Some(address);
                    self.report(gauge.report(&self.id));
                }
                Some(Ok(Some(Kind::Curve(curve)))) => {
                    gauge.curve = Some(curve);
                    self.report(gauge.report(&self.id));
                }
                Some(Ok(Some(Kind::Done(result)))) => {
                    break Some(Ending { end: End::Result(result), maybe_knock_on: false });
                }
                Some(Ok(Some(Kind::Failed(failure)))) => {
                    let maybe_knock_on = wide && failure.kind() == failure::Kind::Machine;
                    break Some(Ending { end: End::Failure(failure), maybe_knock_on });
                }
                Some(Ok(None) | Err(_)) => {
                    break Some(Ending::machine_failure("the task's process sent a garbled message"));
                }
                None => break None,
            }
        };
        gauge.sample();
        match ending {
            Some(ending) => ending,
            None => child.cause_of_crash().await.map_or_else(Ending::stopped, Ending::failed),
        }
    }

    /// Where rank 0 listens, which it need not be told itself.
    async fn rendezvous(&self) -> Option<String> {
        if self.id.rank == 0 {
            return Some(String::new());
        }
        self.control.clone().wait_for(|control| control.rendezvous.is_some()).await.ok()?.rendezvous.clone()
    }
}
