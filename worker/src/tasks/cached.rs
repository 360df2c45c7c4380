//! A task's features and embeddings: made if the cache lacks them, and offered to the device.

use std::io;
use std::path::Path;

use anyhow::Context as _;
use sedcoord_cache::{Embeddings, Mels, Survey};
use sedcoord_data::{Error, ExtractorFacts, Manifest, WindowedSet};
use sedcoord_model::{RowSource, Rows};
use sedcoord_proto::Phase;
use tch::{Device, Kind};

use super::Context;
use crate::embedder::{self, Embedder, Located, stacked};
use crate::failure::is_bad_input;
use crate::inference::Inputs;
use crate::link;

/// What the cache holds of one set.
pub struct Cached {
    mels: Mels,
    /// With the size of a row.
    embeddings: Option<(Embeddings, [usize; 2])>,
}

impl Cached {
    /// The number of windows.
    pub fn len(&self) -> usize {
        self.mels.len()
    }
}

/// Each row as a set and a window of it.
struct Pooled<'a>(Vec<(&'a Embeddings, usize)>);

impl RowSource for Pooled<'_> {
    fn rows(&self) -> usize {
        self.0.len()
    }

    fn read(&self, row: usize, bytes: &mut [u8]) -> io::Result<()> {
        let (set, window) = self.0[row];
        set.read(window, bytes)
    }

    fn announce(&self, row: usize) {
        let (set, window) = self.0[row];
        set.announce(window);
    }
}

impl Context {
    /// The features and embeddings of each of `sets`, made now if the cache lacks them.
    pub(super) fn cached(&self, manifest: &Manifest, sets: &[WindowedSet]) -> anyhow::Result<Vec<Cached>> {
        let mels = self.mels(sets)?;
        let embeddings =
            manifest.extractor.as_ref().map(|facts| self.embeddings(manifest, facts, sets)).transpose()?;
        let mut embeddings = embeddings.into_iter().flatten();
        Ok(mels.into_iter().map(|mels| Cached { mels, embeddings: embeddings.next() }).collect())
    }

    /// The windows of `sets`, one set after another, made available to the device.
    pub(super) fn on_device<'a>(&self, sets: &'a [Cached]) -> Inputs<'a> {
        let features = &self.settings.features;
        let mels: Vec<_> =
            sets.iter().flat_map(|set| (0..set.len()).map(|window| set.mels.row(window))).collect();
        let mels = Rows::new(mels, [features.frames(), features.n_mels], Kind::Float, self.device);
        let embedded = || sets.iter().flat_map(|set| &set.embeddings);
        let embeddings = embedded().next().map(|&(_, size)| {
            let rows = embedded().flat_map(|(set, _)| (0..set.len()).map(move |window| (set, window)));
            Rows::new(Pooled(rows.collect()), size, embedder::KIND, self.device)
        });
        Inputs { mels, embeddings }
    }

    /// The extractor that was inspected. If this machine's weights are others, the machine is at fault.
    pub(super) fn embedder(&self, facts: &ExtractorFacts) -> anyhow::Result<Embedder> {
        let (_, extractor) = self.settings.embedded().context("the settings name no extractor")?;
        let stale = |cause| Error::Stale { path: extractor.weights.clone(), cause }.into();
        match Located::find_again(&self.settings, Some(facts.digest)) {
            Ok(Some(weights)) if weights.digest == facts.digest => weights.load(facts, self.device),
            Ok(_) => Err(stale("its contents have changed".into())),
            Err(error) if is_bad_input(&error) => Err(stale(format!("{error:#}"))),
            Err(error) => Err(error),
        }
    }

    fn mels(&self, sets: &[WindowedSet]) -> anyhow::Result<Vec<Mels>> {
        let (features, cache) = (&self.settings.features, Path::new(&self.order.cache_dir));
        let total = sets.iter().map(|set| set.window_count() as u64).sum();
        let (mut progress, mut before) = (link::enter(Phase::Features), 0);
        let open = |&set: &WindowedSet| {
            let progress = |done, _| progress(before + done, total);
            let mels = Mels::open(cache, set, features, self.order.threads as usize, progress)?;
            before += mels.len() as u64;
            Ok(mels)
        };
        sets.iter().map(open).collect()
    }

    fn embeddings(
        &self,
        manifest: &Manifest,
        facts: &ExtractorFacts,
        sets: &[WindowedSet],
    ) -> anyhow::Result<Vec<(Embeddings, [usize; 2])>> {
        let (settings, cache) = (&self.settings, Path::new(&self.order.cache_dir));
        let shape = self.sizes(manifest).embedding.context("the settings name no embedding")?;
        let size = shape.aligned_size(settings.geometry().output_frames);
        let mut identity = settings.embedding_identity();
        identity["size"] = size.as_slice().into();
        identity["path"] = sedcoord_extractors::path(settings.train.precision, self.device).into();
        identity["weights"] = facts.digest.to_string().into();
        let row_bytes = size[0] * size[1] * embedder::KIND.elt_size_in_bytes();
        let mut survey =
            Survey::take(cache, sets, &settings.features, identity, row_bytes, link::enter(Phase::Features))?;
        if survey.lacking() > 0 {
            self.extract(facts, &mut survey)?;
            // What follows is the job's own cost again.
            let _progress = link::enter(Phase::Features);
        }
        Ok(survey.into_sets().into_iter().map(|set| (set, size)).collect())
    }

    fn extract(&self, facts: &ExtractorFacts, survey: &mut Survey) -> anyhow::Result<()> {
        let progress = link::enter(Phase::Extract);
        tracing::info!("the cache lacks the embeddings of {} windows", survey.lacking());
        let embedder = self.embedder(facts)?;
        let embed = |waveforms: &[Vec<f32>]| {
            let embeddings = embedder.embed(&stacked(waveforms))?.to(Device::Cpu);
            let mut bytes = vec![0; embeddings.numel() * embedder::KIND.elt_size_in_bytes()];
            embeddings.copy_data_u8(&mut bytes, embeddings.numel());
            anyhow::Ok(bytes)
        };
        survey.complete(embedder.sample_rate, embedder.batch_rows(), embed, progress)
    }
}
