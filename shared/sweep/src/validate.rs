//! The ranges and the combinations of settings that make sense.

use std::collections::HashSet;
use std::fmt::Debug;
use std::ops::RangeInclusive;

use sedcoord_tables::{Merges, label_key};
use unicode_normalization::char::is_combining_mark;

use crate::{Data, Fusion, Median, Settings, Source, Tap, Vector};

pub(crate) const MAX_NAME_CHARS: usize = 64;
pub(crate) const MAX_N_FFT: usize = 65_536;

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` {reason}")]
pub struct Invalid {
    /// Its dotted name.
    pub key: String,
    /// The rest of the sentence.
    pub reason: String,
}

type Checked = Result<(), Invalid>;

pub(crate) fn require(key: &str, holds: bool, reason: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Invalid { key: key.to_owned(), reason: reason() }) }
}

pub(crate) fn within<T: PartialOrd + Debug>(key: &str, value: T, range: RangeInclusive<T>) -> Checked {
    require(key, range.contains(&value), || {
        format!("must be from {:?} to {:?}, not {value:?}", range.start(), range.end())
    })
}

/// Names end up in tables, metric labels and file names, so they hold nothing that those treat specially.
pub(crate) fn check_name(key: &str, name: &str) -> Checked {
    let plain = name.starts_with(char::is_alphanumeric)
        && !name.ends_with(' ')
        && name.chars().all(|c| c.is_alphanumeric() || is_combining_mark(c) || " -_.+".contains(c))
        && name.chars().count() <= MAX_NAME_CHARS;
    require(key, plain, || {
        format!(
            "cannot use the name {name:?}: a name is up to {MAX_NAME_CHARS} letters, digits, spaces and \
             `-_.+`, and starts with a letter or digit"
        )
    })
}

impl Settings {
    /// Checks every value. The settings of a [`Sweep`](crate::Sweep) that was read from a file have passed.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.validate_network()?;
        require("train.epochs", self.train.epochs > 0 || self.start.is_some(), || {
            "is 0, which only evaluates a model: name one as `start.weights`".into()
        })?;
        require("train.devices", self.train.epochs > 0 || self.train.devices == 1, || {
            "must be 1 where `train.epochs` is 0, since nothing is trained".into()
        })?;
        within("meter.seconds", self.meter.seconds, 0.0..=3600.0)?;
        self.requires.validate()?;
        self.validate_data()
    }

    /// Checks all but the data, which a model file leaves out.
    pub fn validate_network(&self) -> Result<(), Invalid> {
        self.validate_features()?;
        self.validate_model()?;
        self.validate_embedding()?;
        self.validate_training()?;
        self.validate_augment()?;
        self.validate_postprocess()
    }

    fn validate_features(&self) -> Checked {
        let features = &self.features;
        within("features.sample_rate", features.sample_rate, 1000..=768_000)?;
        within("features.n_fft", features.n_fft, 16..=MAX_N_FFT)?;
        require("features.n_fft", features.n_fft.is_multiple_of(2), || "must be even".into())?;
        within("features.hop", features.hop, 1..=features.n_fft)?;
        within("features.n_mels", features.n_mels, 1..=1024)?;
        let nyquist = f64::from(features.sample_rate) / 2.0;
        require("features.f_max", features.f_max > 0.0 && features.f_max <= nyquist, || {
            format!("must be above 0 and at most {nyquist}, half the sample rate, not {}", features.f_max)
        })?;
        require("features.f_min", (0.0..features.f_max).contains(&features.f_min), || {
            format!("must be from 0 to below `f_max` ({}), not {}", features.f_max, features.f_min)
        })?;
        within("features.clip_seconds", features.clip_seconds, 0.25..=600.0)?;
        require("features.clip_seconds", features.samples() >= features.n_fft, || {
            format!("makes {} samples, fewer than `n_fft` ({})", features.samples(), features.n_fft)
        })?;
        require("features.hop", features.frames() <= 100_000, || {
            format!("makes {} frames a clip; the limit is 100000", features.frames())
        })
    }

    fn validate_model(&self) -> Checked {
        let model = &self.model;
        let blocks = model.channels.len();
        require("model.channels", (1..=32).contains(&blocks), || {
            format!("must list 1 to 32 blocks, not {blocks}")
        })?;
        model.channels.iter().try_for_each(|&channels| within("model.channels", channels, 1..=4096))?;
        within("model.gru_hidden", model.gru_hidden, 1..=4096)?;
        within("model.gru_layers", model.gru_layers, 1..=16)?;
        within("model.dropout", model.dropout, 0.0..=0.99)?;
        within("model.norm_momentum", model.norm_momentum, 1e-6..=1.0)?;
        within("model.norm_eps", model.norm_eps, 1e-12..=1.0)?;

        let pooling = self.pooling();
        require("model.pooling", pooling.len() == blocks, || {
            format!("has {} pairs, but `model.channels` has {blocks} blocks", pooling.len())
        })?;
        pooling.as_flattened().iter().try_for_each(|&factor| within("model.pooling", factor, 1..=1024))?;
        let bands = pooling.iter().fold(self.features.n_mels, |bands, [_, mel]| bands / mel);
        require("model.pooling", bands == 1, || {
            format!("must pool the {} mel bands down to 1, but leaves {bands}", self.features.n_mels)
        })?;
        require("model.pooling", self.geometry().output_frames > 0, || {
            format!("leaves none of a clip's {} frames", self.features.frames())
        })
    }

    fn validate_embedding(&self) -> Checked {
        let refused =
            |key: String| move |reason| Invalid { key, reason: format!("cannot be used: {reason}") };
        for (name, extractor) in &self.extractors {
            check_name(&format!("extractors.{name}"), name)?;
            extractor.check(Tap::default()).map_err(refused(format!("extractors.{name}.sample_rate")))?;
        }
        let Some(embedding) = &self.embedding else { return Ok(()) };
        let name = &embedding.extractor;
        require("embedding.extractor", self.extractors.contains_key(name), || {
            format!("is {name:?}, but the tables under `extractors` are {:?}", self.extractors.keys())
        })?;
        let pooled = embedding.vector == Vector::Pooled;
        require("embedding.vector", pooled || embedding.fusion == Fusion::Global, || {
            "chooses a global embedding, so it needs `fusion = \"global\"`".into()
        })?;
        let key = if embedding.layer.is_some() { "embedding.layer" } else { "embedding.vector" };
        self.extractors[name].check(embedding.tap()).map_err(refused(key.into()))
    }

    fn validate_training(&self) -> Checked {
        let train = &self.train;
        within("train.epochs", train.epochs, 0..=100_000)?;
        within("train.warmup_epochs", train.warmup_epochs, 0..=100_000)?;
        within("train.steps_per_epoch", train.steps_per_epoch.unwrap_or(1), 1..=10_000_000)?;
        train.batch.iter().try_for_each(|&share| within("train.batch", share, 0..=4096))?;
        require("train.batch", train.batch[0] + train.batch[1] > 0, || {
            "needs strong or weak rows: its shares are [strong, weak, unlabeled]".into()
        })?;
        require("train.lr", train.lr > 0.0 && train.lr.is_finite(), || {
            format!("must be a finite number above 0, not {}", train.lr)
        })?;
        within("train.devices", train.devices, 1..=256)?;
        let rows: usize = train.batch.iter().sum();
        require("train.devices", train.devices as usize <= rows, || {
            format!("is {}, but `train.batch` has only {rows} rows to divide among them", train.devices)
        })?;
        within("train.ema_decay", train.ema_decay, 0.0..=1.0)?;
        within("train.consistency_weight", train.consistency_weight, 0.0..=10_000.0)?;
        within("train.validate_every", train.validate_every, 1..=100_000)?;
        within("train.weight_decay", train.weight_decay, 0.0..=10.0)?;
        within("train.clip_norm", train.clip_norm, 0.0..=1e6)
    }

    fn validate_augment(&self) -> Checked {
        let (augment, clip) = (&self.augment, 0.0..=self.features.clip_seconds);
        within("augment.mixup_probability", augment.mixup_probability, 0.0..=1.0)?;
        within("augment.mixup_alpha", augment.mixup_alpha, 0.01..=100.0)?;
        within("augment.frame_shift_seconds", augment.frame_shift_seconds, clip.clone())?;
        within("augment.filter_db", augment.filter_db, 0.0..=60.0)?;
        within("augment.time_mask_seconds", augment.time_mask_seconds, clip)?;
        within("augment.frequency_mask_bands", augment.frequency_mask_bands, 0..=self.features.n_mels)?;
        within("augment.masks", augment.masks, 1..=32)
    }

    fn validate_postprocess(&self) -> Checked {
        let check_width = |key: &str, width: usize| within(key, width, 1..=999);
        match &self.postprocess.median {
            Median::All(width) => check_width("postprocess.median", *width)?,
            Median::PerClass(widths) => widths
                .iter()
                .try_for_each(|(class, &width)| check_width(&format!("postprocess.median.{class}"), width))?,
        }
        within("postprocess.threshold", self.postprocess.threshold, 0.0..=1.0)
    }

    /// Whether a model is only to be evaluated on test sets, and there is no data to train on.
    fn only_tests(&self) -> bool {
        let data = &self.data;
        self.train.epochs == 0 && !data.tests.is_empty() && !data.has(&data.strong) && !data.has(&data.weak)
    }

    fn validate_data(&self) -> Checked {
        let data = &self.data;
        within("data.weak_validation_share", data.weak_validation_share, 0.0..=0.9)?;
        within("data.validation_share", data.validation_share, 0.01..=0.5)?;
        within("data.test_share", data.test_share, 0.0..=0.5)?;
        let [strong, weak, unlabeled] = self.train.batch.map(|share| share > 0 && !self.only_tests());
        require("data", *data != Data::default(), || {
            "is missing: give `data.root`, a folder in DESED's layout, or name each set".into()
        })?;
        require("data.audioset_strong", !data.audioset_strong || data.root.is_some(), || {
            "needs `data.root`; without one, list those clips under `data.strong`".into()
        })?;
        self.validate_pool("data.strong", data.strong.as_deref(), strong, true)?;
        self.validate_pool("data.weak", data.weak.as_deref(), weak, true)?;
        self.validate_pool("data.unlabeled", data.unlabeled.as_deref(), unlabeled, false)?;
        self.validate_pool("data.validation", data.validation.as_deref(), false, true)?;
        require("data.validation", strong || data.has(&data.validation) || self.only_tests(), || {
            "is missing, and there are no strong clips to hold out: name a set with timed events".into()
        })?;
        require("data.test_share", strong || data.test_share == 0.0, || {
            "needs strong clips to hold out".into()
        })?;
        require(
            "data.test_share",
            data.test_share == 0.0 || !data.tests.contains_key(Data::HELD_OUT),
            || format!("makes the test set `{}`, so no other may have that name", Data::HELD_OUT),
        )?;
        self.validate_classes()?;
        require("data.tests", data.tests.len() <= 100, || "may name at most 100 sets".into())?;
        data.tests.keys().try_for_each(|name| check_name(&format!("data.tests.{name}"), name))
    }

    fn validate_classes(&self) -> Checked {
        let Data { classes, merge, .. } = &self.data;
        let check_label = |key: &str, label: &String| {
            let plain = !label.is_empty() && label.trim() == label && !label.contains(char::is_control);
            require(key, plain, || format!("cannot use {label:?}: a label is text with no space around it"))
        };
        require("data.classes", classes.as_ref().is_none_or(|classes| !classes.is_empty()), || {
            "must list at least one class".into()
        })?;
        classes.iter().flatten().try_for_each(|class| check_label("data.classes", class))?;
        let mut chosen = HashSet::new();
        for class in classes.iter().flatten() {
            require("data.classes", chosen.insert(label_key(class)), || format!("lists {class:?} twice"))?;
        }
        merge
            .values()
            .flatten()
            .chain(merge.keys())
            .try_for_each(|label| check_label("data.merge", label))?;
        let merges = Merges::new(merge).map_err(|reason| Invalid { key: "data.merge".into(), reason })?;
        for label in classes.iter().flatten() {
            let class = merges.absorber_of(label);
            require("data.classes", class.is_none(), || {
                format!("lists {label:?}, which `data.merge` makes part of {:?}", class.unwrap_or_default())
            })?;
        }
        Ok(())
    }

    fn validate_pool(&self, key: &str, sources: Option<&[Source]>, needed: bool, labelled: bool) -> Checked {
        let hint = ", or set its share of `train.batch` to 0";
        let Some(sources) = sources else {
            return require(key, !needed || self.data.root.is_some(), || {
                format!("is missing: name that set or `data.root`{hint}")
            });
        };
        require(key, !needed || !sources.is_empty(), || format!("is an empty list: name a set{hint}"))?;
        require(key, !labelled || sources.iter().all(|source| source.labels.is_some()), || {
            "needs `labels`".into()
        })
    }
}
