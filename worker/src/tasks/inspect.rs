//! Checks the data and the extractor's weights, and freezes their manifest.

use std::path::Path;

use sedcoord_data::Set;
use sedcoord_proto::{InspectResult, Phase, TestSetSummary, artifact};

use super::Context;
use crate::embedder::Located;
use crate::failure::with_room;
use crate::link;

pub fn run(context: &Context) -> anyhow::Result<InspectResult> {
    let settings = &context.settings;
    let progress = link::enter(Phase::Inspect);
    // The weights go first, since they take seconds and the audio can take minutes.
    let extractor = Located::find(settings)?.map(|weights| weights.inspect()).transpose()?;
    let mut manifest = sedcoord_data::inspect(settings, Path::new(&context.order.cache_dir), progress)?;
    manifest.extractor = extractor;
    if let Some(embedding) =
        settings.embedding.as_ref().filter(|_| extractor.is_some_and(|facts| facts.macs.is_none()))
    {
        let name = &embedding.extractor;
        manifest
            .warnings
            .push(format!("the extractor `{name}` has no `macs` method, so MACs per clip leave it out"));
    }
    context.inspect_start(&mut manifest)?;
    with_room(|| Ok(manifest.save(&context.output(artifact::MANIFEST))?))?;
    let summary = |set: &Set| TestSetSummary {
        digest: manifest.test_digest(set).to_string(),
        clips: set.recordings.len() as u64,
        missing_clips: set.missing as u64,
        windows: set.for_evaluation(settings).window_count() as u64,
        labelled: set.labelled,
    };
    Ok(InspectResult {
        training_digest: manifest.training_digest().to_string(),
        weights_digest: extractor.map(|facts| facts.digest.to_string()).unwrap_or_default(),
        tests: manifest.tests.iter().map(|(name, set)| (name.clone(), summary(set))).collect(),
        missing_clips: manifest.missing_clips() as u64,
        classes: manifest.classes,
        validation_split: manifest.validation_split,
        warnings: manifest.warnings,
    })
}
