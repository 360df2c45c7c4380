//! Checks the data, and freezes its manifest.

use std::path::Path;

use sedcoord_data::Set;
use sedcoord_proto::{InspectResult, Phase, TestSetSummary, artifact};

use super::Context;
use crate::link;

pub fn run(context: &Context) -> anyhow::Result<InspectResult> {
    let settings = &context.settings;
    let manifest = sedcoord_data::inspect(settings, Path::new(&context.order.cache_dir), link::enter(Phase::Inspect))?;
    manifest.save(&context.output(artifact::MANIFEST))?;
    let summary = |set: &Set| TestSetSummary {
        digest: manifest.test_digest(set).to_string(),
        clips: set.recordings.len() as u64,
        missing_clips: set.missing as u64,
        windows: set.windows(&settings.features).len() as u64,
        labelled: set.labelled,
    };
    Ok(InspectResult {
        training_digest: manifest.training_digest().to_string(),
        tests: manifest.tests.iter().map(|(name, set)| (name.clone(), summary(set))).collect(),
        missing_clips: manifest.missing_clips() as u64,
        classes: manifest.classes,
        warnings: manifest.warnings,
    })
}
