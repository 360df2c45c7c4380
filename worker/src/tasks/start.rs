//! A job's starting weights.

use std::fs::File;
use std::path::Path;

use anyhow::{anyhow, bail, ensure};
use sedcoord_data::{Digest, Error, Manifest};
use sedcoord_model::training::State;
use sedcoord_model::{Crnn, Weights};
use sedcoord_sweep::{Network, Settings, SplitBy, Start};
use serde_json::{Value, json};

use super::Context;
use crate::model_file::{Both, Notes, seen_audio, try_both};
use crate::trained::{self, Trained};

const CLASSES_KEY: &str = "`start.classes`";

impl Context {
    /// Checks that the starting weights fit the network and the data and have seen no test clip, and notes their digest.
    pub(super) fn inspect_start(&self, manifest: &mut Manifest) -> anyhow::Result<()> {
        let Some(start) = &self.settings.start else { return Ok(()) };
        // Unlabelled test sets name no classes.
        if manifest.classes.is_empty() {
            manifest.classes = own_classes(start).map_err(trained::blaming(&start.weights))?;
        }
        let (network, refusal) =
            (Crnn::new(&self.settings, self.sizes(manifest)), &trained::blaming(&start.weights));
        let (_, lacking) = self.read_start(start, manifest, &network, 0).map_err(refusal)?;
        if !lacking.is_empty() {
            manifest.warnings.push(format!("{lacking}, so those outputs start untrained"));
        }
        let seen = seen_audio(&start.weights, manifest).map_err(refusal)?;
        if seen.is_none() {
            self.require_same_split(start, manifest).map_err(refusal)?;
        }
        manifest.admit_start(seen).map_err(|leak| refusal(anyhow!(leak)))?;
        manifest.start = Some(digest(&start.weights).map_err(|error| refusal(error.into()))?);
        Ok(())
    }

    /// The first release split by classes, and its models do not record what they saw. So one that may come from these
    /// tables with other classes may have trained on what is now held out.
    fn require_same_split(&self, start: &Start, manifest: &Manifest) -> anyhow::Result<()> {
        let data = &self.settings.data;
        let Some(notes) = Notes::read(&start.weights)?.filter(|_| data.test_share > 0.0) else {
            return Ok(());
        };
        let places = trained::places(&manifest.classes, &notes.classes);
        let has_some = places.iter().any(Option::is_some);
        let has_the_same = places.iter().all(Option::is_some) && notes.classes.len() == places.len();
        let may_differ = !data.merge.is_empty() || has_some && (data.classes.is_some() || !has_the_same);
        ensure!(
            data.split_by == SplitBy::Classes || !may_differ,
            "it does not record what it was trained on, and its release held out other recordings for other classes, \
             so it may have seen this sweep's test clips; `coord export` it again to add the record, or keep its \
             sweep's classes and set `data.split_by = \"classes\"`"
        );
        Ok(())
    }

    /// Before a job's first step. If this machine's starting weights are not those inspected, it is at fault.
    pub(super) fn first_state(
        &self,
        manifest: &Manifest,
        network: &Crnn,
        seed: u64,
    ) -> anyhow::Result<State> {
        let state = State::start(network, seed, self.device);
        let Some(start) = &self.settings.start else { return Ok(state) };
        let stale = |cause: String| Error::Stale { path: start.weights.clone(), cause };
        let found = digest(&start.weights).map_err(|cause| stale(cause.to_string()))?;
        ensure!(Some(found) == manifest.start, stale("its contents have changed".into()));
        let [student, teacher] =
            self.read_start(start, manifest, network, seed)?.0.map(|each| each.to(self.device));
        Ok(State { student, teacher, ..state })
    }

    /// With a sentence on the data's classes that the file lacks, which is empty if it has all.
    fn read_start(
        &self,
        start: &Start,
        manifest: &Manifest,
        network: &Crnn,
        seed: u64,
    ) -> anyhow::Result<(Both<Weights>, String)> {
        let (settings, file) = (&self.settings, Trained::open(&start.weights)?);
        let student = file.prefix(None)?;
        match &file.notes {
            Some(notes) => {
                require_alike(&notes.settings, settings)?;
                let digest = manifest.extractor.map(|extractor| extractor.digest);
                ensure!(
                    notes.extractor_digest == digest,
                    "it was trained with other weights in its extractor"
                );
            }
            None => {
                let foreign = file.foreign(student)?;
                require_alike(&foreign.settings(settings, "`model.signed_input`")?, settings)?;
                ensure!(
                    !foreign.fuses() || settings.embedding.is_some(),
                    "it fuses an embedding, which `embedding` must name"
                );
                foreign.require_its_embedding(settings)?;
            }
        }

        let classes = file.classes(student, start.classes.as_deref(), CLASSES_KEY)?;
        let places = trained::places(&manifest.classes, &classes);
        let lacking = manifest.classes.iter().zip(&places).filter(|(_, place)| place.is_none());
        let lacking = Vec::from_iter(lacking.map(|(class, _)| class));
        let is_assumed = file.notes.is_none() && start.classes.is_none();
        let lacking = match (lacking.is_empty(), is_assumed) {
            (true, _) => String::new(),
            (false, false) => format!("the starting weights have no output for {lacking:?}"),
            (false, true) => format!(
                "the starting weights' outputs are DESED's ten unless {CLASSES_KEY} names them, and none is for {lacking:?}"
            ),
        };
        ensure!(
            lacking.is_empty() || settings.train.epochs > 0,
            "{lacking}; `data.classes` can leave those out"
        );
        // A file with one network starts both.
        let prefixes = [student, file.prefix(Some(Network::Teacher)).unwrap_or(student)];
        Ok((try_both(|who| file.weights(prefixes[who], network, &places, seed))?, lacking))
    }
}

fn own_classes(start: &Start) -> anyhow::Result<Vec<String>> {
    let file = Trained::open(&start.weights)?;
    file.classes(file.prefix(None)?, start.classes.as_deref(), CLASSES_KEY)
}

fn digest(path: &Path) -> std::io::Result<Digest> {
    File::open(path).and_then(Digest::of_reader)
}

/// Weights mean nothing under other features or in another network, although they may fit.
fn require_alike(trained: &Settings, wanted: &Settings) -> anyhow::Result<()> {
    let pairs = meaning(trained).into_iter().zip(meaning(wanted));
    let differences = pairs.filter(|((_, trained), (_, wanted))| trained != wanted);
    let differences = Vec::from_iter(differences.map(|((key, trained), _)| format!("{key} = {trained}")));
    if !differences.is_empty() {
        bail!("the sweep must have the settings that it was trained with: {}", differences.join(", "));
    }
    Ok(())
}

/// The settings that decide what a network's weights compute. The length of a window is not one.
fn meaning(settings: &Settings) -> [(&'static str, Value); 13] {
    let Settings { features, model, .. } = settings;
    [
        ("features.sample_rate", json!(features.sample_rate)),
        ("features.n_fft", json!(features.n_fft)),
        ("features.hop", json!(features.hop)),
        ("features.n_mels", json!(features.n_mels)),
        ("features.f_min", json!(features.f_min)),
        ("features.f_max", json!(features.f_max)),
        ("model.channels", json!(model.channels)),
        ("model.pooling", json!(settings.pooling())),
        ("model.gru_hidden", json!(model.gru_hidden)),
        ("model.gru_layers", json!(model.gru_layers)),
        ("model.norm_eps", json!(model.norm_eps)),
        ("model.signed_input", json!(model.signed_input == Some(true))),
        ("embedding", settings.embedding_identity()),
    ]
}
