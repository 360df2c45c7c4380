//! What is known of a running attempt beyond its record, and how its ranks' ends add up to one.

use std::cmp::Reverse;

use sedcoord_proto::attempt::End;
use sedcoord_proto::failure::Kind;
use sedcoord_proto::{Failure, Progress, Rank, TaskResult};

use super::Millis;

/// Of ranks whose failures may all be knock-ons, this many are quoted.
const MAX_QUOTED_RANKS: usize = 4;

/// What is known of a running task beyond its record.
#[derive(Debug)]
pub struct Live {
    /// The latest that its first rank reported.
    pub progress: Progress,
    /// By rank. Absent until measured, and for a rank that repeats another's meter.
    pub watts: Vec<Option<f64>>,
    pub(super) saved_at: Millis,
    /// The other ranks have been told where rank 0 listens.
    pub(super) introduced: bool,
    /// The ranks that were still running have been told to stop.
    pub(super) stopping: bool,
    /// In the order of their arrival, each with its rank.
    pub(super) ends: Vec<(usize, RankEnd)>,
}

/// How one rank ended.
#[derive(Debug)]
pub(super) enum RankEnd {
    /// Rank 0 gave the task's result.
    Answered(TaskResult),
    /// It finished its part, or was stopped because another rank had ended.
    Followed,
    Failed {
        failure: Failure,
        maybe_knock_on: bool,
    },
    /// Its worker is shutting down.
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

impl Verdict {
    pub fn preempted() -> Self {
        Self { end: End::Preempted, ..Self::default() }
    }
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
            introduced: false,
            stopping: false,
            ends: Vec::new(),
        }
    }

    /// `None` until every one of `ranks` has ended.
    pub(super) fn verdict(&self, ranks: &[Rank]) -> Option<Verdict> {
        if self.ends.len() < ranks.len() {
            return None;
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
                Verdict { end: End::Succeeded, result: Some(result.clone()), ..Verdict::default() }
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
            RankEnd::Preempted | RankEnd::Followed => Verdict::preempted(),
        })
    }
}
