//! The ranks that a worker holds. They outlast its connections, and each is held until its end is acknowledged.

use std::collections::HashMap;
use std::time::Duration;

use sedcoord_proto::worker_message::Kind;
use sedcoord_proto::{Allowance, Fault, Health, Hello, Leaving, RankId, Report, Start, WorkerMessage};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

/// How long one of several ranks goes on after a stop, in case it was about to say why the others failed.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// How long a stopped rank's files may wait for the coordinator.
const LAST_UPLOADS: Duration = Duration::from_secs(30);

/// What a rank is told from outside.
#[derive(Default)]
pub(crate) struct Control {
    /// Where rank 0 listens.
    pub rendezvous: Option<String>,
    pub notice: Option<Notice>,
    /// What it may use of its sweep's budget.
    pub allowance: Option<Allowance>,
}

/// A rank must end.
#[derive(Clone, Copy)]
pub(crate) struct Notice {
    /// Its process is asked for a checkpoint first.
    pub preempted: bool,
    pub kill_at: Instant,
    /// What has not been stored by then is lost.
    pub give_up_at: Instant,
}

struct Held {
    latest: Report,
    wide: bool,
    control: watch::Sender<Control>,
}

#[derive(Default)]
pub(crate) struct Holdings {
    ranks: HashMap<RankId, Held>,
    /// A connection that takes nothing fails its pings, which bounds what waits here.
    outbox: Option<mpsc::UnboundedSender<WorkerMessage>>,
    leaving: Option<Notice>,
    /// Why devices, or the whole worker, take no tasks.
    faults: Vec<Fault>,
    /// How many ranks it has ever held.
    pub begun: u64,
}

impl Holdings {
    /// The messages of a new connection: `hello`, completed with what is held now, and then all that happens.
    pub fn connect(&mut self, hello: Hello) -> mpsc::UnboundedReceiver<WorkerMessage> {
        let (outbox, messages) = mpsc::unbounded_channel();
        self.outbox = Some(outbox);
        let held = self.ranks.values().map(|rank| rank.latest.clone()).collect();
        let faults = self.faults.clone();
        self.send(Kind::Hello(Hello { held, leaving: self.leaving.is_some(), faults, ..hello }));
        messages
    }

    /// Ends the connection's messages.
    pub fn disconnect(&mut self) {
        self.outbox = None;
    }

    /// `None` if the rank is held already.
    pub fn begin(&mut self, id: &RankId, start: &Start) -> Option<watch::Receiver<Control>> {
        if self.ranks.contains_key(id) {
            return None;
        }
        let (control, receiver) =
            watch::channel(Control { rendezvous: None, notice: self.leaving, allowance: start.allowance });
        let latest = Report { id: Some(id.clone()), device: start.device.clone(), ..Report::default() };
        self.ranks.insert(id.clone(), Held { latest, wide: start.world > 1, control });
        self.begun += 1;
        Some(receiver)
    }

    /// Sends the report, and keeps it for the next connection.
    pub fn report(&mut self, report: Report) {
        let Some(rank) = report.id.as_ref().and_then(|id| self.ranks.get_mut(id)) else { return };
        rank.latest = Report { device: std::mem::take(&mut rank.latest.device), ..report };
        let message = Kind::Report(rank.latest.clone());
        self.send(message);
    }

    pub fn meet(&mut self, id: &RankId, rendezvous: String) {
        if let Some(rank) = self.ranks.get(id) {
            rank.control.send_modify(|control| control.rendezvous = Some(rendezvous));
        }
    }

    pub fn allow(&mut self, id: &RankId, allowance: Option<Allowance>) {
        if let Some(rank) = self.ranks.get(id) {
            rank.control.send_modify(|control| control.allowance = allowance);
        }
    }

    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    pub fn add_fault(&mut self, fault: Fault) {
        self.faults.push(fault);
        self.send(Kind::Health(Health { faults: self.faults.clone() }));
    }

    /// Several slots may have found the same fault, and each takes back its own.
    pub fn remove_fault(&mut self, fault: &Fault) {
        if let Some(index) = self.faults.iter().position(|other| other == fault) {
            self.faults.remove(index);
            self.send(Kind::Health(Health { faults: self.faults.clone() }));
        }
    }

    pub fn stop(&mut self, id: &RankId) {
        if let Some(rank) = self.ranks.get(id) {
            let kill_at = Instant::now() + if rank.wide { LAST_WORDS } else { Duration::ZERO };
            rank.give(Notice { preempted: false, kill_at, give_up_at: kill_at + LAST_UPLOADS });
        }
    }

    pub fn acknowledge(&mut self, id: &RankId) {
        if self.ranks.get(id).is_some_and(|rank| rank.latest.end.is_some()) {
            self.ranks.remove(id);
        }
    }

    /// Has every rank take a checkpoint and end, with the last tenth of `grace` left for saying goodbye.
    pub fn leave(&mut self, grace: Duration) {
        let [kill_at, give_up_at] = [6, 9].map(|tenths| Instant::now() + grace * tenths / 10);
        let notice = *self.leaving.insert(Notice { preempted: true, kill_at, give_up_at });
        // Said first, so that the devices about to be freed get no new task.
        self.send(Kind::Leaving(Leaving {}));
        self.ranks.values().for_each(|rank| rank.give(notice));
    }

    /// No rank is running, and no last report waits for a connection.
    pub fn is_idle(&self) -> bool {
        self.ranks.values().all(|rank| rank.latest.end.is_some() && self.outbox.is_some())
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.ranks.is_empty()
    }

    fn send(&self, kind: Kind) {
        if let Some(outbox) = &self.outbox {
            outbox.send(WorkerMessage { kind: Some(kind) }).ok();
        }
    }
}

impl Held {
    /// The first notice stands: a rank that is writing its checkpoint is not cut short because a peer has gone.
    fn give(&self, notice: Notice) {
        self.control.send_modify(|control| control.notice = control.notice.or(Some(notice)));
    }
}

#[cfg(test)]
mod tests {
    use sedcoord_proto::Stopped;
    use sedcoord_proto::report::End;

    use super::*;

    fn held_at_next_connection(holdings: &mut Holdings) -> Vec<(String, bool)> {
        let first = holdings.connect(Hello::default()).try_recv().unwrap();
        let Some(Kind::Hello(hello)) = first.kind else { panic!("it did not say hello") };
        hello.held.into_iter().map(|report| (report.device, report.end.is_some())).collect()
    }

    #[test]
    fn a_rank_is_held_from_its_start_until_its_end_is_acknowledged() {
        let (mut holdings, id) = (Holdings::default(), RankId::default());
        let start = Start { device: "cpu:0".into(), ..Start::default() };
        assert!(holdings.begin(&id, &start).is_some() && holdings.begin(&id, &start).is_none());
        holdings.acknowledge(&id);
        assert_eq!(held_at_next_connection(&mut holdings), [("cpu:0".into(), false)]);

        holdings.disconnect();
        holdings.report(Report {
            id: Some(id.clone()),
            end: Some(End::Stopped(Stopped {})),
            ..Report::default()
        });
        assert!(!holdings.is_idle());
        assert_eq!(held_at_next_connection(&mut holdings), [("cpu:0".into(), true)]);
        holdings.acknowledge(&id);
        assert!(held_at_next_connection(&mut holdings).is_empty() && holdings.is_idle());
    }
}
