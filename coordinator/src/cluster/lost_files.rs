//! Makes files again that were stored and have since gone from the artifacts.

use std::collections::BTreeSet;

use sedcoord_proto::Artifact;
use sedcoord_proto::task_record::State as TaskState;

use super::Cluster;
use crate::scheduler::{Millis, TaskId};

impl Cluster {
    /// Runs the tasks that made the `lost` files again, for every sweep that has them.
    ///
    /// A model that is trained again, perhaps on another kind of device, need not equal the lost one. So it is
    /// tested again too.
    pub fn make_again(&mut self, lost: &[Artifact], now: Millis) {
        let makers = BTreeSet::from_iter(lost.iter().filter_map(|file| self.scheduler.forget_artifact(file)));
        if makers.is_empty() {
            return;
        }
        let plans = self.plans.values().chain(self.outgoing.values());
        let evaluations = plans.flat_map(|plan| plan.evaluations_of(&makers));
        let reopened: BTreeSet<TaskId> = evaluations.chain(&makers).cloned().collect();
        reopened.iter().for_each(|id| self.scheduler.reopen(id, now, &mut self.effects));
        for plan in self.plans.values_mut().chain(self.outgoing.values_mut()) {
            plan.redo(&reopened, self.scheduler.tasks());
        }
        self.advance(now);
    }

    /// Whether an evaluation that is running needs the model of the task `train`.
    pub fn needs_model(&self, train: &str) -> bool {
        let train = BTreeSet::from([train.into()]);
        let mut evaluations =
            self.plans.values().chain(self.outgoing.values()).flat_map(|plan| plan.evaluations_of(&train));
        evaluations.any(|id| self.scheduler.tasks().state(id) == TaskState::Running)
    }
}
