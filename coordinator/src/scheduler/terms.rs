//! What the planner tells the scheduler about a task.

use std::collections::BTreeSet;

use sedcoord_proto::TaskSpec;
use sedcoord_sweep::Requires;

use super::{Budget, TaskId};

/// All that placing a task depends on. A sweep's many tasks share a few of these.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    /// Whose share of the cluster it uses, and to which its energy is booked.
    pub sweep: String,
    /// The submission that will give its [`Order`].
    pub submission: u64,
    /// The sweep's.
    pub owner: String,
    /// The sweep's. A higher one takes every free device first.
    pub priority: i32,
    /// The sweep's weight among its owner's sweeps.
    pub share: u32,
    /// It completes a job, so it goes before the sweep's other tasks.
    pub follows_up: bool,
    /// What the sweep may use in all.
    pub budget: Budget,
    /// The devices that it runs on.
    pub needs: Needs,
}

/// The devices that a task runs on.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    /// It runs in a worker's host slot and takes no compute device.
    pub host_only: bool,
    /// Tasks of one group all run on one device model.
    pub model_group: Option<String>,
    /// How many ranks run together, each on a device. 0 means 1.
    pub devices: u32,
    /// What each device must be.
    pub requires: Requires,
    /// The keys and choices in its settings that not every release can read.
    pub added_settings: BTreeSet<String>,
}

impl Needs {
    pub(super) fn width(&self) -> usize {
        self.devices.max(1) as usize
    }
}

/// What a task is to do. It is asked for only as the task starts, so that a waiting one costs little memory.
#[derive(Debug)]
pub struct Order {
    /// For people: "train baseline-t1-s42".
    pub label: String,
    /// For the worker.
    pub spec: TaskSpec,
    /// Other tasks' artifacts, by name.
    pub inputs: Vec<(TaskId, &'static str)>,
}
