//! The settings of a network that the DCASE recipe saved. Its tensors' shapes give some, and a Lightning checkpoint
//! also holds the configuration that it was trained with.

use anyhow::{Context, bail, ensure};
use sedcoord_extractors::StateDict;
use sedcoord_sweep::{ExtractorKind, Fusion, Settings, Vector};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

/// Our settings, and where the recipe's configuration has each.
const SETTINGS: [(&str, &str); 9] = [
    ("/features/sample_rate", "/feats/sample_rate"),
    ("/features/n_fft", "/feats/n_window"),
    ("/features/hop", "/feats/hop_length"),
    ("/features/n_mels", "/feats/n_mels"),
    ("/features/f_min", "/feats/f_min"),
    ("/features/f_max", "/feats/f_max"),
    ("/features/clip_seconds", "/data/audio_max_len"),
    ("/model/pooling", "/net/pooling"),
    ("/postprocess/median", "/training/median_window"),
];

/// DESED's features average 0.3 to 0.5 in [0, 1], and so -0.4 to 0 in [-1, 1].
const SIGNED_MEAN_BELOW: f64 = 0.15;
/// How far the first norm's means may lie from those that any input gives, if they are to be trusted.
const LARGEST_MISFIT: f64 = 0.025;

pub struct Foreign<'a> {
    file: &'a StateDict,
    prefix: &'a str,
    /// `null` for a bare state dict.
    configuration: Value,
}

impl<'a> Foreign<'a> {
    pub(super) fn new(file: &'a StateDict, prefix: &'a str) -> anyhow::Result<Self> {
        Ok(Self { file, prefix, configuration: file.plain_data("hyper_parameters")? })
    }

    fn size(&self, name: &str, dimension: usize) -> Option<usize> {
        Some(*self.file.shape(&format!("{}{name}", self.prefix))?.get(dimension)? as usize)
    }

    fn stated(&self, pointer: &str) -> Option<&Value> {
        self.configuration.pointer(pointer).filter(|value| !value.is_null())
    }

    /// `assumed`, changed wherever the file says otherwise. `signed_option` is how the user states the input's range.
    pub fn settings(&self, assumed: &Settings, signed_option: &str) -> anyhow::Result<Settings> {
        self.require_the_usual_layers()?;
        let mut tree = json!(assumed);
        for (ours, theirs) in SETTINGS {
            if let Some((setting, value)) = tree.pointer_mut(ours).zip(self.stated(theirs)) {
                *setting = value.clone();
            }
        }
        let mut settings: Settings =
            serde_json::from_value(tree).context("its configuration is unreadable")?;
        let model = &mut settings.model;
        model.channels =
            (0..).map_while(|block| self.size(&format!("cnn.cnn.conv{block}.weight"), 0)).collect();
        model.gru_hidden =
            self.size("rnn.rnn.weight_hh_l0", 1).context("it lacks the tensor rnn.rnn.weight_hh_l0")?;
        model.gru_layers =
            (0..).map_while(|layer| self.size(&format!("rnn.rnn.weight_hh_l{layer}"), 0)).count();
        let (blocks, usual) = (model.channels.len(), assumed.model.channels.len());
        ensure!(
            blocks == usual || self.stated("/net/pooling").is_some(),
            "it has {blocks} blocks, not {usual}, and does not say how they pool"
        );
        // These keys came into the recipe with the change of range.
        if model.signed_input.is_none() && self.stated("/net/specaugm_t_p").is_some() {
            model.signed_input = Some(true);
        }
        if let (None, Some(mean)) =
            (model.signed_input, self.mean_input().filter(|mean| *mean < SIGNED_MEAN_BELOW))
        {
            bail!(
                "its features averaged {mean:.2} in training, so they may have been scaled to [-1, 1], as by the \
                 recipe since April 2024, and not to [0, 1]; set {signed_option} to true if so, and else to false"
            );
        }
        Ok(settings)
    }

    /// The 2024 recipe's median widths, one for each output.
    pub fn median_widths(&self) -> Option<Vec<usize>> {
        serde_json::from_value(self.stated("/net/median_filter")?.clone()).ok()
    }

    /// These leave no trace in the tensors.
    fn require_the_usual_layers(&self) -> anyhow::Result<()> {
        let usual = [
            ("/scaler/statistic", json!("instance")),
            ("/scaler/normtype", json!("minmax")),
            ("/scaler/dims", json!([1, 2])),
            ("/net/stride", json!(1)),
            ("/net/padding", json!(1)),
        ];
        for (key, usual) in usual {
            let Some(value) = self.stated(key) else { continue };
            let in_every_block =
                value.as_array().is_some_and(|blocks| blocks.iter().all(|block| *block == usual));
            let key = key[1..].replace('/', ".");
            ensure!(
                *value == usual || in_every_block,
                "it was trained with {key} = {value}; sedcoord has only {usual}"
            );
        }
        Ok(())
    }

    /// The mean of the features in training. The first convolution is linear, so the running mean of each of its
    /// channels is the bias plus this times the kernel's sum. `None` if no value fits, as in an untrained network.
    fn mean_input(&self) -> Option<f64> {
        let read = |name| self.file.read(&format!("{}cnn.cnn.{name}", self.prefix)).ok();
        let sums = read("conv0.weight")?.f_sum_dim_intlist(&[1i64, 2, 3][..], false, Kind::Float).ok()?;
        let means = read("batchnorm0.running_mean")?.f_sub(&read("conv0.bias")?).ok()?;
        let dot = |a: &Tensor, b: &Tensor| Some(a.f_dot(b).ok()?.double_value(&[]));
        let mean = dot(&sums, &means)? / dot(&sums, &sums)?;
        let misfit = means - &sums * mean;
        (dot(&misfit, &misfit)? < LARGEST_MISFIT.powi(2) * dot(&sums, &sums)?).then_some(mean)
    }

    pub fn fuses(&self) -> bool {
        self.size("cat_tf.weight", 0).is_some()
    }

    /// Of a network that fuses an embedding. `None` if it is `pool1d` or `interpolate`, and nothing says which.
    pub fn fusion(&self) -> Option<Fusion> {
        match (self.size("frame_embs_encoder.weight_hh_l0", 0), self.size("shrink_emb.0.weight", 0)) {
            (Some(_), _) => Some(Fusion::Frame),
            (None, Some(_)) => Some(Fusion::Global),
            (None, None) => serde_json::from_value(self.stated("/net/aggregation_type")?.clone()).ok(),
        }
    }

    /// Checks that `settings` give the embeddings that the recipe gave, where the tensors' shapes cannot tell.
    pub fn require_its_embedding(&self, settings: &Settings) -> anyhow::Result<()> {
        let Some((embedding, extractor)) = settings.embedded() else { return Ok(()) };
        ensure!(self.fuses(), "it fuses no embedding");
        if let Some(fusion) = self.fusion().filter(|fusion| *fusion != embedding.fusion) {
            bail!("its fusion is {}, not {}", json!(fusion), json!(embedding.fusion));
        }
        let kind = extractor.kind;
        if let Some(stated) = self.stated("/pretrained/model").filter(|_| kind != ExtractorKind::Torchscript)
        {
            ensure!(*stated == json!(kind), "it was trained with the embeddings of {stated}, not of {kind}");
        }
        match embedding.fusion {
            _ if kind != ExtractorKind::Ast => Ok(()),
            Fusion::Global
                if embedding.vector == Vector::Logits || self.size("shrink_emb.0.weight", 1) == Some(527) =>
            {
                bail!("the recipe takes AST's global embedding from a random head that it does not save")
            }
            Fusion::Pool1d | Fusion::Interpolate => bail!(
                "the recipe aligns AST's tokens as if they were in the order of time, and sedcoord does not; \
                 a TorchScript extractor that gives those tokens would serve"
            ),
            Fusion::Global | Fusion::Frame => Ok(()),
        }
    }
}
