//! What is known of a running attempt beyond its record, and how its ranks' ends add up to one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use sedcoord_proto::attempt::End;
use sedcoord_proto::failure::Kind;
use sedcoord_proto::{Failure, Phase, Progress, Rank, TaskResult};

use super::tally::Femtojoules;
use super::{Millis, Terms};

/// Of ranks whose failures may all be knock-ons, this many are quoted.
const MAX_QUOTED_RANKS: usize = 4;
/// A pace taken over less time would mislead.
const SHORTEST_PACE: Millis = 2_000;

/// What is known of a running task beyond its record.
#[derive(Debug)]
pub struct Live {
    /// The latest that its first rank reported.
    pub progress: Progress,
    /// When that last changed.
    pub progressed_at: Millis,
    /// When training was first seen, and how many steps were done then. A resumed job starts part of the way.
    first_seen_training: Option<(Millis, u64)>,
    /// By rank. Absent until measured, and for a rank that repeats another's meter.
    pub watts: Vec<Option<f64>>,
    pub(super) saved_at: Millis,
    /// The energy reported since its record was last stored.
    pub(super) unstored: Femtojoules,
    /// Whose shares its devices count towards.
    pub(super) charged: Option<Arc<Terms>>,
    /// Where rank 0 listens.
    pub(super) rendezvous: Option<String>,
    /// The ranks whose last reports have come.
    pub(super) owed_acks: BTreeSet<usize>,
    /// The ranks that were still running have been told to stop.
    pub(super) stopping: bool,
    /// An input that it read is being made again, so its outcome must not count.
    pub(super) is_void: bool,
    /// In the order of their arrival, each with its rank.
    pub(super) ends: Vec<(usize, RankEnd)>,
}

/// How one rank ended.
#[derive(Debug)]
pub(super) enum RankEnd {
    /// Rank 0 gave the task's result.
    Answered(Box<TaskResult>),
    /// It finished its part, or was stopped because another rank had ended.
    Followed,
    Failed {
        failure: Failure,
        maybe_knock_on: bool,
    },
    /// Its worker is shutting down, or never had it, or is not waited for.
    Preempted,
    Lost,
}

/// How an attempt ended.
#[derive(Default)]
pub(super) struct Verdict {
    pub end: End,
    pub result: Option<TaskResult>,
    pub failure: Option<Failure>,
    pub failed_rank: usize,
}

impl RankEnd {
    /// When one rank fails the others soon do, in any order. The end that best explains the rest weighs most.
    fn weight(&self) -> u8 {
        match self {
            Self::Answered(_) => 7,
            Self::Failed { failure, maybe_knock_on } => match failure.kind() {
                Kind::Input | Kind::Job => 6,
                Kind::StaleFiles | Kind::OutOfMemory => 5,
                Kind::Machine if *maybe_knock_on => 1,
                Kind::Machine => 2,
            },
            Self::Lost => 4,
            Self::Preempted => 3,
            Self::Followed => 0,
        }
    }
}

impl Live {
    pub(super) fn new(ranks: usize, now: Millis) -> Self {
        Self {
            progress: Progress::default(),
            watts: vec![None; ranks],
            saved_at: now,
            unstored: Femtojoules::new(),
            progressed_at: now,
            first_seen_training: None,
            charged: None,
            rendezvous: None,
            owed_acks: BTreeSet::new(),
            stopping: false,
            is_void: false,
            ends: Vec::new(),
        }
    }

    /// How long all of its training takes at the pace seen so far, and how long the rest does.
    pub fn training_millis(&self) -> Option<[f64; 2]> {
        let ((since, done_then), Progress { done, total, .. }) = (self.first_seen_training?, self.progress);
        let elapsed = self.progressed_at.checked_sub(since).filter(|elapsed| *elapsed >= SHORTEST_PACE)?;
        let step = elapsed as f64 / done.checked_sub(done_then).filter(|steps| *steps > 0)? as f64;
        Some([total, total.saturating_sub(done)].map(|steps| steps as f64 * step))
    }

    pub(super) fn advance(&mut self, progress: Progress, now: Millis) {
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.progressed_at = now;
        }
        // Validation repeats training's count of steps.
        let is_training = matches!(progress.phase(), Phase::Train | Phase::Validate);
        self.first_seen_training =
            self.first_seen_training.or(Some((now, progress.done))).filter(|_| is_training);
    }

    pub(super) fn has_ended(&self, rank: usize) -> bool {
        self.ends.iter().any(|(ended, _)| *ended == rank)
    }

    /// `None` until every one of `ranks` has ended.
    pub(super) fn verdict(&self, ranks: &[Rank]) -> Option<Verdict> {
        if self.ends.len() < ranks.len() {
            return None;
        }
        if self.is_void {
            return Some(Verdict { end: End::Preempted, ..Verdict::default() });
        }
        let (rank, cause) = self.ends.iter().min_by_key(|(_, end)| Reverse(end.weight()))?;
        let quote = |rank: usize, failure: &Failure| match ranks {
            [_] => failure.message.clone(),
            _ => format!("rank {rank} on {}: {}", ranks[rank].worker, failure.message),
        };
        let failed = |end, kind, message: String| Verdict {
            end,
            result: None,
            failure: Some(Failure::new(kind, message)),
            failed_rank: *rank,
        };
        Some(match cause {
            RankEnd::Answered(result) => {
                Verdict { end: End::Succeeded, result: Some(TaskResult::clone(result)), ..Verdict::default() }
            }
            RankEnd::Failed { failure, maybe_knock_on: false } => {
                failed(End::Failed, failure.kind(), quote(*rank, failure))
            }
            RankEnd::Failed { failure, maybe_knock_on: true } => {
                let quotes = self.ends.iter().filter_map(|(rank, end)| match end {
                    RankEnd::Failed { failure, .. } => Some(quote(*rank, failure)),
                    _ => None,
                });
                failed(
                    End::Failed,
                    failure.kind(),
                    quotes.take(MAX_QUOTED_RANKS).collect::<Vec<_>>().join("\n"),
                )
            }
            RankEnd::Lost => {
                failed(End::WorkerLost, Kind::Machine, format!("worker {} was lost", ranks[*rank].worker))
            }
            RankEnd::Preempted | RankEnd::Followed => Verdict { end: End::Preempted, ..Verdict::default() },
        })
    }
}
