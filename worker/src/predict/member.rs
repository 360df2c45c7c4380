//! From a model file to a network that is ready for audio.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use sedcoord_commands::predict::Args;
use sedcoord_data::{Digest, ExtractorFacts};
use sedcoord_metrics::PostProcess;
use sedcoord_model::{Crnn, self_check};
use sedcoord_sweep::{Embedding, ExtractorKind, Median, Network, Settings};
use tch::Device;

use crate::detector::Detector;
use crate::embedder::{self, Embedder, Located};
use crate::failure::BadInput;
use crate::inference::checked_path;
use crate::trained::{self, Foreign, Trained};

pub struct Member {
    pub detector: Detector,
    pub settings: Settings,
    /// In the order of the detector's outputs.
    pub classes: Vec<String>,
    pub tuned: Option<PostProcess>,
    /// sedcoord did not write its file.
    pub is_foreign: bool,
}

impl Member {
    /// Its outputs are put in the `order` of other members, if there are any.
    pub fn load(
        args: &Args,
        path: &Path,
        order: Option<&[String]>,
        device: Device,
    ) -> anyhow::Result<Member> {
        let refusal = &trained::blaming(path);
        let file = Trained::open(path).map_err(refusal)?;
        let network = args.network.map(Network::from);
        let prefix = file.prefix(network).map_err(refusal)?;
        let (mut settings, own_classes) = describe(args, &file, prefix).map_err(refusal)?;
        if let Some(precision) = args.precision {
            settings.train.precision = precision.into();
        }
        let classes = order.unwrap_or(&own_classes).to_vec();
        let places = trained::places(&classes, &own_classes);
        ensure!(
            places.len() == own_classes.len() && places.iter().all(Option::is_some),
            BadInput(format!(
                "{} has the classes {own_classes:?}, and the first model {classes:?}",
                path.display()
            ))
        );

        let digest = file.notes.as_ref().and_then(|notes| notes.extractor_digest);
        let (facts, embedder) = extractor(args, settings.clone(), digest, device)?.unzip();
        let sizes = embedder::sizes(&settings, classes.len(), facts.as_ref());
        let crnn = Crnn::new(&settings, sizes);
        let weights = file.weights(prefix, &crnn, &places, 0).map_err(refusal)?.to(device);
        let (compute_path, _) = checked_path(&settings, device, |wanted| {
            self_check::inference(&settings, sizes, &weights, wanted)
        });
        let detector = Detector::new(&settings.features, crnn, weights, embedder, compute_path);
        let who = usize::from(network == Some(Network::Teacher));
        let tuned = file.notes.as_ref().and_then(|notes| notes.tuned[who].clone());
        Ok(Member { detector, settings, classes, tuned, is_foreign: file.notes.is_none() })
    }
}

/// The settings and the classes of the network under `prefix`.
fn describe(args: &Args, file: &Trained, prefix: &str) -> anyhow::Result<(Settings, Vec<String>)> {
    let given = args.foreign.classes.as_deref().filter(|_| file.notes.is_none());
    let classes = file.classes(prefix, given, "--classes")?;
    let settings = match &file.notes {
        Some(notes) => {
            let is_whole = notes.settings.embedding.is_some() == notes.extractor_digest.is_some();
            ensure!(is_whole, "it does not say which weights it fuses");
            notes.settings.clone()
        }
        None => foreign_settings(args, &file.foreign(prefix)?, &classes)?,
    };
    settings.validate_network()?;
    Ok((settings, classes))
}

/// The recipe's, but for what the file and the options say.
fn foreign_settings(args: &Args, file: &Foreign, classes: &[String]) -> anyhow::Result<Settings> {
    let (options, mut assumed) = (&args.foreign, Settings::default());
    assumed.model.signed_input = options.signed_input;
    let mut settings = file.settings(&assumed, "--signed-input")?;
    if let Some(widths) = file.median_widths().filter(|widths| widths.len() == classes.len()) {
        settings.postprocess.median = Median::PerClass(classes.iter().cloned().zip(widths).collect());
    }
    if file.fuses() {
        let named = options.extractor.zip(args.weights.clone());
        let (kind, weights) =
            named.context("it fuses an embedding; say whose with --extractor and --weights")?;
        let fusion = options.fusion.map(Into::into).or(file.fusion());
        let fusion = fusion.context("it does not say how it aligns its embedding; give --fusion")?;
        let (extractor, tap) = options.details.of(kind, weights);
        let name = extractor.kind.to_string();
        settings.extractors.insert(name.clone(), extractor);
        settings.embedding =
            Some(Embedding { extractor: name, fusion, layer: tap.layer, vector: tap.vector });
        file.require_its_embedding(&settings)?;
    }
    Ok(settings)
}

/// The extractor of a network that fuses one. Where its `digest` is known no other is taken, since its embeddings
/// would mean nothing to the network.
fn extractor(
    args: &Args,
    mut settings: Settings,
    digest: Option<Digest>,
    device: Device,
) -> anyhow::Result<Option<(ExtractorFacts, Embedder)>> {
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
    let found = Located::find_again(&settings, digest)
        .context("cannot find the model's extractor, which --weights can name")?;
    let Some(weights) = found else { return Ok(None) };
    if let Some(digest) = digest.filter(|digest| *digest != weights.digest) {
        bail!(BadInput(format!(
            "the extractor's weights are not those that the model was trained with, whose BLAKE3 digest is {digest}; \
             name that file with --weights, and keep an AST's configuration files beside it"
        )));
    }
    let facts = weights.inspect()?;
    Ok(Some((facts, weights.load(&facts, device)?)))
}
