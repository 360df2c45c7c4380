//! Shortcuts through the stored records.

use crate::attempt::End;
use crate::task_result::Kind;
use crate::{
    Artifact, Attempt, Device, Energy, EnergySource, EvaluateResult, InspectResult, MeterResult, Phase, Rank,
    Task, TaskRecord, TrainResult,
};

/// The numerics version of the attempts whose records name none.
const UNRECORDED_NUMERICS_VERSION: u32 = 2;

impl TaskRecord {
    /// The task, which the coordinator sets in every record that it makes.
    pub fn asked(&self) -> &Task {
        self.task.as_ref().expect("a record has its task")
    }

    /// The first rank of the latest attempt.
    pub fn last_rank(&self) -> Option<&Rank> {
        self.attempts.last()?.ranks.first()
    }

    /// The valid copy of the artifact called `name`.
    pub fn artifact(&self, name: &str) -> Option<Artifact> {
        let attempt = *self.artifacts.get(name)?;
        Some(Artifact { task: self.asked().id.clone(), attempt, name: name.to_owned() })
    }

    /// The result of an inspect task that has succeeded.
    pub fn inspected(&self) -> Option<&InspectResult> {
        if let Kind::Inspect(result) = self.answer()? { Some(result) } else { None }
    }

    /// The result of a train task that has succeeded.
    pub fn trained(&self) -> Option<&TrainResult> {
        if let Kind::Train(result) = self.answer()? { Some(result) } else { None }
    }

    /// The result of an evaluate task that has succeeded.
    pub fn evaluated(&self) -> Option<&EvaluateResult> {
        if let Kind::Evaluate(result) = self.answer()? { Some(result) } else { None }
    }

    /// The result of a meter task that has succeeded.
    pub fn metered(&self) -> Option<&MeterResult> {
        if let Kind::Meter(result) = self.answer()? { Some(result) } else { None }
    }

    /// The attempts that led to the task's result, or all of them while it has none. Work that was done again from
    /// the start counts once, and a repeat counts only when it has succeeded.
    pub fn attempts_of_result(&self) -> &[Attempt] {
        let attempts = self.last_success().map_or(&self.attempts[..], |last| &self.attempts[..=last]);
        &attempts[attempts.iter().rposition(|attempt| attempt.starts_over).unwrap_or(0)..]
    }

    /// The index of the latest attempt that succeeded.
    pub fn last_success(&self) -> Option<usize> {
        self.attempts.iter().rposition(|attempt| attempt.end() == End::Succeeded)
    }

    /// Whether the task has been queued again after it had succeeded, as when its files were lost.
    pub fn was_reopened(&self) -> bool {
        let successes = self.attempts.iter().filter(|attempt| attempt.end() == End::Succeeded).count();
        successes > usize::from(self.state() == crate::task_record::State::Succeeded)
    }

    /// The numerics version of each attempt whose work is in the task's result or its checkpoint.
    pub fn numerics_versions(&self) -> impl Iterator<Item = u32> {
        let kept = self
            .attempts_of_result()
            .iter()
            .filter(|attempt| attempt.progressed || attempt.end() == End::Succeeded);
        kept.map(|attempt| attempt.numerics_version.unwrap_or(UNRECORDED_NUMERICS_VERSION))
    }

    /// The validation or test scores in its result.
    pub fn scores(&self) -> Option<&crate::NetworkScores> {
        self.trained()
            .map_or_else(|| self.evaluated()?.scores.as_ref(), |trained| trained.validation.as_ref())
    }

    fn answer(&self) -> Option<&Kind> {
        self.result.as_ref()?.kind.as_ref()
    }
}

impl crate::TaskResult {
    /// The validation or test scores, if it has any.
    pub fn scores_mut(&mut self) -> Option<&mut crate::NetworkScores> {
        match self.kind.as_mut()? {
            Kind::Train(trained) => trained.validation.as_mut(),
            Kind::Evaluate(evaluated) => evaluated.scores.as_mut(),
            Kind::Inspect(_) | Kind::Meter(_) => None,
        }
    }
}

impl Attempt {
    /// Whether an earlier rank reads the same meter as rank `index`, whose figures would thus count twice.
    pub fn repeats_meter(&self, index: usize) -> bool {
        let device = self.ranks[index].on();
        device.source() != EnergySource::Estimated
            && self.ranks[..index].iter().any(|earlier| earlier.on().shares_hardware(device))
    }
}

impl Device {
    /// Whether the two are the same GPU, or the same machine's metered CPUs.
    pub fn shares_hardware(&self, other: &Self) -> bool {
        !self.hardware.is_empty() && self.hardware == other.hardware
    }
}

impl Rank {
    /// The device, which the coordinator sets in every rank that it makes.
    pub fn on(&self) -> &Device {
        self.device.as_ref().expect("a rank has its device")
    }
}

impl Energy {
    /// The joules of each phase that was measured.
    pub fn by_phase(&self) -> impl Iterator<Item = (Phase, f64)> {
        self.joules.iter().filter_map(|(phase, joules)| Some((Phase::try_from(*phase).ok()?, *joules)))
    }
}

impl crate::TrainResult {
    /// `None` for a model that was only evaluated, with no validation data.
    pub fn validated_objective(&self) -> Option<f64> {
        (!self.unvalidated).then_some(self.objective)
    }
}
