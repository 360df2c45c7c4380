//! The settings that `transformers` keeps beside an AST's weights, in `config.json` and `preprocessor_config.json`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use sedcoord_sweep::Extractor;
use serde_json::{Map, Value, json};

use super::{HEADS, HIDDEN, LAYERS, PATCH, WIDTH};
use crate::front_end::Kaldi;
use crate::locate::locate_beside;
use crate::{Error, Result};

/// The model whose settings are `transformers`' defaults, so that a copy of its weights alone is enough.
const DEFAULT_MODEL: &str = "MIT/ast-finetuned-audioset-10-10-0.4593";
/// The names of AudioSet's classes make a `config.json` of 27 kB.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Attention's cost grows with the square of the input's length. This is 82 s.
const MAX_FRAMES: i64 = 8192;

/// The settings that can be followed. The defaults are those of the published model for AudioSet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Config {
    pub layers: usize,
    /// The epsilon of every layer norm. `None` stands for the default of the library that wrote the weights.
    pub epsilon: Option<f64>,
    pub frequency_stride: i64,
    pub time_stride: i64,
    /// The number of frames that the features are padded to.
    pub frames: i64,
    /// The network's input is `(features - mean) / divisor`.
    pub mean: f64,
    pub divisor: f64,
}

impl Default for Config {
    fn default() -> Self {
        Config {
            layers: LAYERS,
            epsilon: None,
            frequency_stride: 10,
            time_stride: 10,
            frames: 1024,
            mean: -4.267_739_3,
            divisor: 2.0 * 4.568_997_4,
        }
    }
}

impl Config {
    /// Reads the files beside `weights`. A file or a key that is absent gives the default, as in `transformers`.
    pub fn beside(extractor: &Extractor, weights: &Path) -> Result<Config> {
        let mut config = Config::default();
        if extractor.hub_reference().is_some_and(|reference| reference.trim_end_matches('/') == DEFAULT_MODEL)
        {
            return Ok(config);
        }
        let open = |name| locate_beside(extractor, weights, name)?.map(JsonFile::open).transpose();
        if let Some(file) = open("config.json")? {
            config.follow_network(&file)?;
        }
        if let Some(file) = open("preprocessor_config.json")? {
            config.follow_front_end(&file)?;
        }
        Ok(config)
    }

    /// Text that differs whenever the embeddings would. It is empty for the defaults.
    pub fn identity(&self) -> String {
        let Config { layers, epsilon, frequency_stride, time_stride, frames, mean, divisor } = *self;
        if *self == Config::default() {
            return String::new();
        }
        json!([layers, epsilon, frequency_stride, time_stride, frames, mean, divisor]).to_string()
    }

    fn follow_network(&mut self, file: &JsonFile) -> Result<()> {
        file.require("model_type", "audio-spectrogram-transformer")?;
        file.require("hidden_size", WIDTH)?;
        file.require("intermediate_size", HIDDEN)?;
        file.require("num_attention_heads", HEADS)?;
        file.require("hidden_act", "gelu")?;
        file.require("qkv_bias", true)?;
        file.require("patch_size", PATCH)?;
        file.require("num_mel_bins", Kaldi::BANDS)?;
        self.layers = file.integer("num_hidden_layers", 1..=LAYERS as i64, LAYERS as i64)? as usize;
        self.frequency_stride = file.integer("frequency_stride", 4..=PATCH, self.frequency_stride)?;
        self.time_stride = file.integer("time_stride", 4..=PATCH, self.time_stride)?;
        self.frames = file.integer("max_length", PATCH..=MAX_FRAMES, self.frames)?;
        self.epsilon = file.number("layer_norm_eps", 0.0..=1.0)?.filter(|epsilon| *epsilon != 1e-12);
        Ok(())
    }

    fn follow_front_end(&mut self, file: &JsonFile) -> Result<()> {
        file.require("feature_extractor_type", "ASTFeatureExtractor")?;
        file.require("sampling_rate", Extractor::USUAL_SAMPLE_RATE)?;
        file.require("num_mel_bins", Kaldi::BANDS)?;
        if file.integer("max_length", PATCH..=MAX_FRAMES, self.frames)? != self.frames {
            return Err(file.refuse("max_length", &format!("the network takes {} frames", self.frames)));
        }
        match file.settings.get("do_normalize") {
            None | Some(Value::Bool(true)) => {
                self.mean = file.number("mean", -1e3..=1e3)?.unwrap_or(self.mean);
                self.divisor =
                    file.number("std", 1e-3..=1e3)?.map_or(self.divisor, |deviation| 2.0 * deviation);
            }
            Some(Value::Bool(false)) => (self.mean, self.divisor) = (0.0, 1.0),
            Some(_) => return Err(file.refuse("do_normalize", "it must be true or false")),
        }
        Ok(())
    }
}

struct JsonFile {
    path: PathBuf,
    settings: Map<String, Value>,
}

impl JsonFile {
    fn open(path: PathBuf) -> Result<JsonFile> {
        let file = File::open(&path).map_err(|error| Error::in_file(&path, error))?;
        let settings = serde_json::from_reader(BufReader::new(file.take(MAX_FILE_BYTES)))
            .map_err(|error| Error::in_file(&path, format!("it is not a JSON object ({error})")))?;
        Ok(JsonFile { path, settings })
    }

    fn require(&self, key: &str, only: impl Into<Value>) -> Result<()> {
        let only = only.into();
        match self.settings.get(key) {
            Some(value) if *value != only => Err(self.refuse(
                key,
                &format!("sedcoord's AST has only {only}; save this model as a TorchScript extractor"),
            )),
            _ => Ok(()),
        }
    }

    fn integer(&self, key: &str, range: RangeInclusive<i64>, default: i64) -> Result<i64> {
        let Some(value) = self.settings.get(key) else { return Ok(default) };
        let outside =
            || self.refuse(key, &format!("sedcoord's AST takes {} to {}", range.start(), range.end()));
        value.as_i64().filter(|value| range.contains(value)).ok_or_else(outside)
    }

    fn number(&self, key: &str, range: RangeInclusive<f64>) -> Result<Option<f64>> {
        let outside =
            || self.refuse(key, &format!("it must be one number from {} to {}", range.start(), range.end()));
        let number = |value: &Value| value.as_f64().filter(|value| range.contains(value)).ok_or_else(outside);
        self.settings.get(key).map(number).transpose()
    }

    fn refuse(&self, key: &str, reason: &str) -> Error {
        Error::in_file(&self.path, format!("{key} is {}, and {reason}", self.settings[key]))
    }
}
