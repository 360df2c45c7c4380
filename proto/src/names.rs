//! The words that results, metrics and messages use for the protocol's values.

use crate::{
    Device, EnergySource, Failure, Fault, Phase, TaskResult, TaskSpec, failure, task_result, task_spec,
};

impl Fault {
    /// Whether the worker's device of this name is out of service.
    pub fn affects(&self, device: &str) -> bool {
        self.device.as_deref().is_none_or(|own| own == device)
    }
}

impl Phase {
    /// The phase in lower case, such as `train`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Inspect => "inspect",
            Self::Features => "features",
            Self::Train => "train",
            Self::Validate => "validate",
            Self::Infer => "infer",
            Self::Score => "score",
            Self::Meter => "meter",
            Self::Extract => "extract",
        }
    }
}

impl EnergySource {
    /// `nvml`, `rapl` or `estimated`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Estimated => "estimated",
            Self::Nvml => "nvml",
            Self::Rapl => "rapl",
        }
    }
}

impl Device {
    /// How its energy is found: `counter`, `integrated power` or `cpu time`.
    pub fn method(&self) -> &'static str {
        match self.source() {
            EnergySource::Estimated => "cpu time",
            _ if self.integrated_power => "integrated power",
            _ => "counter",
        }
    }
}

impl TaskSpec {
    /// `inspect`, `train`, `evaluate` or `meter`.
    pub fn kind_name(&self) -> Option<&'static str> {
        self.kind.as_ref().map(|kind| match kind {
            task_spec::Kind::Inspect(_) => "inspect",
            task_spec::Kind::Train(_) => "train",
            task_spec::Kind::Evaluate(_) => "evaluate",
            task_spec::Kind::Meter(_) => "meter",
        })
    }
}

impl TaskResult {
    /// The [`TaskSpec::kind_name`] of the task that this answers.
    pub fn kind_name(&self) -> Option<&'static str> {
        self.kind.as_ref().map(|kind| match kind {
            task_result::Kind::Inspect(_) => "inspect",
            task_result::Kind::Train(_) => "train",
            task_result::Kind::Evaluate(_) => "evaluate",
            task_result::Kind::Meter(_) => "meter",
        })
    }
}

impl Failure {
    /// A failure of the given kind.
    pub fn new(kind: failure::Kind, message: impl Into<String>) -> Self {
        Self { kind: kind.into(), message: message.into() }
    }
}
