//! What the notes under a results table need to know of the jobs, which the table's reader is not sent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::JobEnergy;
use super::job::JobRecords;
use crate::status::SweepView;

/// What stands out among some jobs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JobNotes {
    /// The job that spent the largest share of its steps on reading from the cache.
    pub slowest_reader: Option<Reading>,
    /// The models of device that trained.
    pub devices: BTreeMap<String, DeviceUse>,
    /// Some energy is an estimate.
    pub estimated: bool,
    /// What the estimates assume, such as `4 W a thread`.
    pub stated_powers: BTreeSet<String>,
    /// Another process used a job's device.
    pub disturbed: bool,
    /// A GPU had no energy counter.
    pub integrated_power: bool,
    /// One job was metered by several sources.
    pub mixed_sources: bool,
    /// How meters failed.
    pub faults: BTreeSet<String>,
    /// Why the tuned path was not used.
    pub fallbacks: BTreeSet<String>,
    /// Some of the jobs' errors.
    pub errors: BTreeSet<String>,
    /// How many other errors there are.
    pub unlisted_errors: usize,
}

/// A job's time spent on reading.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reading {
    /// The job's id.
    pub job: String,
    /// The share of its steps' time.
    pub share: f64,
}

/// How a model of device was used.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DeviceUse {
    /// The idle power of a job's devices together, by their number.
    pub idle_watts: BTreeMap<usize, f64>,
}

impl JobNotes {
    /// The most errors that are listed.
    pub const MAX_ERRORS: usize = 20;

    /// The notes on all of the jobs that `parts` are on.
    pub fn of_all<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for part in parts {
            if let Some(Reading { job, share }) = &part.slowest_reader {
                all.add_reading(*share, || job.clone());
            }
            for (model, used) in &part.devices {
                all.devices.entry(model.clone()).or_default().idle_watts.extend(&used.idle_watts);
            }
            all.estimated |= part.estimated;
            all.stated_powers.extend(part.stated_powers.iter().cloned());
            all.disturbed |= part.disturbed;
            all.integrated_power |= part.integrated_power;
            all.mixed_sources |= part.mixed_sources;
            all.faults.extend(part.faults.iter().cloned());
            all.fallbacks.extend(part.fallbacks.iter().cloned());
            part.errors.iter().for_each(|error| all.add_error(error.clone(), Self::MAX_ERRORS));
            all.unlisted_errors += part.unlisted_errors;
        }
        all
    }

    pub(super) fn add_job(&mut self, sweep: SweepView, records: &JobRecords, most_errors: usize) {
        if let Some(trained) = records.trained() {
            self.add_reading(trained.data_seconds / trained.step_seconds, || sweep.plan.job_id(records.job));
            self.fallbacks.extend(trained.fallback.clone());
        }
        if let Some(error) = records.error() {
            self.add_error(error, most_errors);
        }
    }

    pub(super) fn add_energy(&mut self, energy: &JobEnergy) {
        let idle_watts = &mut self.devices.entry(energy.device.clone()).or_default().idle_watts;
        idle_watts.extend(energy.idle_watts.map(|watts| (energy.devices, watts)));
        self.estimated |= energy.source == "estimated";
        self.stated_powers.extend(energy.bases().filter_map(|basis| basis.stated_power).map(String::from));
        self.disturbed |= energy.disturbed;
        self.integrated_power |= energy.method == "integrated power";
        self.mixed_sources |= energy.by_source.len() > 1;
        self.faults.extend(energy.faults.iter().cloned());
    }

    fn add_reading(&mut self, share: f64, job: impl FnOnce() -> String) {
        if share.is_finite() && self.slowest_reader.as_ref().is_none_or(|slowest| share > slowest.share) {
            self.slowest_reader = Some(Reading { job: job(), share });
        }
    }

    fn add_error(&mut self, error: String, most: usize) {
        if self.errors.len() < most {
            self.errors.insert(error);
        } else if !self.errors.contains(&error) {
            self.unlisted_errors += 1;
        }
    }
}
