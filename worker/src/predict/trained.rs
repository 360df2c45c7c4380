//! From a model file to a network that is ready for audio.

use anyhow::{Context, bail, ensure};
use sedcoord_data::{Digest, ExtractorFacts};
use sedcoord_extractors::StateDict;
use sedcoord_sweep::{ExtractorKind, Settings};
use tch::Device;

use super::{Args, NetworkName, bare};
use crate::detector::Detector;
use crate::embedder::{self, Embedder, Located};
use crate::failure::BadInput;
use crate::inference::Engine;
use crate::model_file::{Notes, PREFIXES};

/// Every CRNN has this tensor.
const FIRST_TENSOR: &str = "cnn.cnn.conv0.weight";

pub struct Trained {
    pub detector: Detector,
    pub settings: Settings,
    pub classes: Vec<String>,
}

impl Trained {
    pub fn load(args: &Args, device: Device) -> anyhow::Result<Trained> {
        let file = StateDict::open(&args.model)?;
        let (prefix, notes) =
            describe(args, &file).with_context(|| BadInput(args.model.display().to_string()))?;
        let Notes { mut settings, classes, extractor_digest } = notes;
        if let Some(precision) = args.precision {
            settings.train.precision = precision.into();
        }
        ensure!(
            extractor_digest.is_some() || args.weights.is_none(),
            BadInput("--weights is for a model that fuses an embedding, and this one does not".into())
        );
        let extractor = extractor_digest.map(|digest| extractor(args, settings.clone(), digest, device));
        let (facts, embedder) = extractor.transpose()?.unzip();

        let engine =
            Engine::new(&settings, embedder::sizes(&settings, classes.len(), facts.as_ref()), device);
        let weights = engine.network.start(0, Device::Cpu);
        for (name, mut tensor) in engine.network.named(&weights) {
            let name = format!("{prefix}{name}");
            file.expect(&name, &tensor.size())?;
            tensor.copy_(&file.read(&name)?);
        }
        let detector =
            Detector::new(&settings.features, engine.network, weights.to(device), embedder, engine.path);
        Ok(Trained { detector, settings, classes })
    }
}

/// The prefix of the wanted network's tensors, and what is known of it.
fn describe(args: &Args, file: &StateDict) -> anyhow::Result<(String, Notes)> {
    let stored = Notes::read(&args.model)?;
    ensure!(
        stored.is_none() || args.classes.is_none(),
        "it names its own classes, so --classes does not apply"
    );
    let prefix = prefix(file, args.network)?;
    let notes = stored.map_or_else(|| bare::notes(file, prefix, args.classes.as_deref()), Ok)?;
    notes.settings.validate_network()?;
    let Notes { settings, classes, extractor_digest } = &notes;
    ensure!(
        settings.embedding.is_some() == extractor_digest.is_some(),
        "it does not say which weights it fuses"
    );
    let is_printable = |class: &String| !class.is_empty() && !class.contains(char::is_control);
    let is_distinct = classes.iter().collect::<std::collections::BTreeSet<_>>().len() == classes.len();
    ensure!(
        !classes.is_empty() && classes.iter().all(is_printable) && is_distinct,
        "its classes need distinct names"
    );
    Ok((prefix.to_owned(), notes))
}

fn prefix(file: &StateDict, wanted: Option<NetworkName>) -> anyhow::Result<&str> {
    let [student, teacher] = PREFIXES;
    let (name, other) =
        if wanted == Some(NetworkName::Teacher) { (teacher, student) } else { (student, teacher) };
    let prefixes: Vec<&str> = file.prefixes(FIRST_TENSOR).collect();
    match (prefixes.iter().find(|prefix| prefix.contains(name)), &prefixes[..]) {
        (Some(prefix), _) => Ok(prefix),
        (None, []) => bail!("it holds no CRNN: there is no tensor {FIRST_TENSOR}"),
        (None, [only]) if wanted.is_none() || !only.contains(other) => Ok(only),
        (None, _) => bail!("it has no network under {name:?}, only under {prefixes:?}"),
    }
}

/// The extractor that the model was trained with, and no other: its embeddings would mean nothing to the network.
fn extractor(
    args: &Args,
    mut settings: Settings,
    digest: Digest,
    device: Device,
) -> anyhow::Result<(ExtractorFacts, Embedder)> {
    for extractor in settings.extractors.values_mut() {
        match &args.weights {
            Some(weights) => extractor.weights = weights.clone(),
            // A model file from elsewhere must not be able to fetch a program and run it.
            None if extractor.kind == ExtractorKind::Torchscript && extractor.hub_reference().is_some() => {
                bail!(BadInput(format!(
                    "the model's extractor is the program {:?}; if you trust it, name it with --weights",
                    extractor.weights
                )));
            }
            None => {}
        }
    }
    let weights =
        Located::find(&settings).context("cannot find the model's extractor, which --weights can name")?;
    let weights = weights.filter(|weights| weights.digest == digest).ok_or_else(|| {
        BadInput(format!(
            "the extractor's weights are not those that the model was trained with, whose BLAKE3 digest is {digest}; \
             name that file with --weights"
        ))
    })?;
    let facts = weights.inspect()?;
    Ok((facts, weights.load(&facts, device)?))
}
