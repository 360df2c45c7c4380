//! AST's tensors, under the names of its authors or of `transformers`.

use std::path::Path;

use sedcoord_sweep::Vector;
use tch::Tensor;

use super::{Config, HIDDEN, PATCH, WIDTH};
use crate::{Output, Request, Result, StateDict};

const WANTED: &str = "ast needs audioset_10_10_0.4593.pth or hf://MIT/ast-finetuned-audioset-10-10-0.4593, \
                      or an AST of that size";

/// One way to name the tensors.
pub struct Names {
    /// What comes before all but the head's.
    body: &'static str,
    pub class_token: &'static str,
    pub distillation_token: &'static str,
    pub positions: &'static str,
    pub patches: &'static str,
    pub last_norm: &'static str,
    /// What comes before a layer's number; the next three follow it.
    layers: &'static str,
    pub norms: [&'static str; 2],
    /// One dense layer, or three whose outputs are joined.
    pub query_key_value: &'static [&'static str],
    /// The attention's projection and the two layers of the MLP.
    pub dense: [&'static str; 3],
    /// A norm and a dense layer.
    pub head: [&'static str; 2],
    /// The norms' in the body and in the head. Each file gets those of the tool that wrote it.
    pub epsilons: [f64; 2],
}

const ORIGINAL: Names = Names {
    body: "v.",
    class_token: "cls_token",
    distillation_token: "dist_token",
    positions: "pos_embed",
    patches: "patch_embed.proj",
    last_norm: "norm",
    layers: "blocks",
    norms: ["norm1", "norm2"],
    query_key_value: &["attn.qkv"],
    dense: ["attn.proj", "mlp.fc1", "mlp.fc2"],
    head: ["mlp_head.0", "mlp_head.1"],
    epsilons: [1e-6, 1e-5],
};

const TRANSFORMERS_4: Names = Names {
    body: "audio_spectrogram_transformer.",
    class_token: "embeddings.cls_token",
    distillation_token: "embeddings.distillation_token",
    positions: "embeddings.position_embeddings",
    patches: "embeddings.patch_embeddings.projection",
    last_norm: "layernorm",
    layers: "encoder.layer",
    norms: ["layernorm_before", "layernorm_after"],
    query_key_value: &["attention.attention.query", "attention.attention.key", "attention.attention.value"],
    dense: ["attention.output.dense", "intermediate.dense", "output.dense"],
    head: ["classifier.layernorm", "classifier.dense"],
    epsilons: [1e-12, 1e-12],
};

const TRANSFORMERS_5: Names = Names {
    layers: "layers",
    query_key_value: &["attention.q_proj", "attention.k_proj", "attention.v_proj"],
    dense: ["attention.o_proj", "mlp.fc1", "mlp.fc2"],
    ..TRANSFORMERS_4
};

/// Whether the file holds an AST under the names of `transformers`. If it cannot be read, [`Checkpoint::open`] says why.
pub fn is_from_transformers(path: &Path) -> bool {
    StateDict::open(path).is_ok_and(|file| file.prefixes(TRANSFORMERS_4.distillation_token).next().is_some())
}

/// A file that is known to hold what a request needs.
pub struct Checkpoint {
    file: StateDict,
    prefix: String,
    pub(super) names: &'static Names,
    pub(super) config: Config,
    pub(super) outputs: Vec<Output>,
    pub(super) depth: usize,
    /// The head's classes, if its logits are wanted.
    pub(super) classes: Option<i64>,
}

impl Checkpoint {
    pub fn open(request: &Request) -> Result<Checkpoint> {
        Self::recognise(request).and_then(Self::check).map_err(|error| error.advising(WANTED))
    }

    fn recognise(request: &Request) -> Result<Checkpoint> {
        let file = StateDict::open(&request.file)?;
        for names in [&ORIGINAL, &TRANSFORMERS_4, &TRANSFORMERS_5] {
            let Some(prefix) = file.only_prefix(names.distillation_token)? else { continue };
            let layers = format!("{prefix}{}.", names.layers);
            if file.names().any(|name| name.starts_with(&layers)) {
                let (config, outputs) = (request.ast, request.outputs.clone());
                let depth = request.tap.layer.unwrap_or(config.layers);
                if depth > config.layers {
                    return Err(file.refuse(format!("it has {} layers, not {depth}", config.layers)));
                }
                let mut checkpoint =
                    Checkpoint { file, prefix, names, config, outputs, depth, classes: None };
                if request.tap.vector == Vector::Logits && request.outputs.contains(&Output::Global) {
                    let bias = checkpoint.file.shape(&format!("{}.bias", checkpoint.in_head(names.head[1])));
                    checkpoint.classes = Some(*bias.and_then(<[i64]>::first).unwrap_or(&527));
                }
                return Ok(checkpoint);
            }
        }
        Err(file.refuse("it holds no AST"))
    }

    fn check(self) -> Result<Checkpoint> {
        let names = self.names;
        let expect = |name: String, shape: &[i64]| {
            self.file.expect(&format!("{name}.weight"), shape)?;
            self.file.expect(&format!("{name}.bias"), &shape[..1])
        };
        for (name, tokens) in
            [(names.class_token, 1), (names.distillation_token, 1), (names.positions, self.config.tokens())]
        {
            self.file.expect(&self.in_body(name), &[1, tokens, WIDTH])?;
        }
        expect(self.in_body(names.patches), &[WIDTH, 1, PATCH, PATCH])?;
        expect(self.in_body(names.last_norm), &[WIDTH])?;
        for layer in 0..self.depth {
            let expect = |name, shape: &[i64]| expect(self.in_layer(layer, name), shape);
            let joined = [3 * WIDTH / names.query_key_value.len() as i64, WIDTH];
            names.norms.iter().try_for_each(|name| expect(name, &[WIDTH]))?;
            names.query_key_value.iter().try_for_each(|name| expect(name, &joined))?;
            let shapes = [[WIDTH, WIDTH], [HIDDEN, WIDTH], [WIDTH, HIDDEN]];
            names.dense.iter().zip(shapes).try_for_each(|(name, shape)| expect(name, &shape))?;
        }
        if let Some(classes) = self.classes {
            expect(self.in_head(names.head[0]), &[WIDTH])?;
            expect(self.in_head(names.head[1]), &[classes, WIDTH])?;
        }
        Ok(self)
    }

    pub(super) fn in_body(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub(super) fn in_layer(&self, layer: usize, name: &str) -> String {
        format!("{}{}.{layer}.{name}", self.prefix, self.names.layers)
    }

    pub(super) fn in_head(&self, name: &str) -> String {
        format!("{}{name}", self.prefix.strip_suffix(self.names.body).unwrap_or(&self.prefix))
    }

    pub(super) fn tensor(&self, name: &str) -> Result<Tensor> {
        self.file.read(&self.in_body(name))
    }

    /// The weight and the bias of the layer with this whole name.
    pub(super) fn pair(&self, name: String) -> Result<[Tensor; 2]> {
        Ok([self.file.read(&format!("{name}.weight"))?, self.file.read(&format!("{name}.bias"))?])
    }
}
