//! A state dict that the DCASE recipe saved. It has no settings, so they are the recipe's but for what its shapes say.

use anyhow::{Context, ensure};
use sedcoord_extractors::StateDict;
use sedcoord_sweep::Settings;

use crate::model_file::Notes;

const DESED_CLASSES: [&str; 10] = [
    "Alarm_bell_ringing",
    "Blender",
    "Cat",
    "Dishes",
    "Dog",
    "Electric_shaver_toothbrush",
    "Frying",
    "Running_water",
    "Speech",
    "Vacuum_cleaner",
];

/// Of the network whose tensors' names start with `prefix`.
pub fn notes(file: &StateDict, prefix: &str, classes: Option<&[String]>) -> anyhow::Result<Notes> {
    let size = |name: &str, dimension: usize| {
        Some(*file.shape(&format!("{prefix}{name}"))?.get(dimension)? as usize)
    };
    let required =
        |name: &str, dimension| size(name, dimension).with_context(|| format!("it lacks the tensor {name}"));
    ensure!(
        size("cat_tf.weight", 0).is_none(),
        "it fuses an embedding, and a bare state dict does not say which; only sedcoord's own files do"
    );
    let mut settings = Settings::default();
    settings.model.channels =
        (0..).map_while(|block| size(&format!("cnn.cnn.conv{block}.weight"), 0)).collect();
    let (blocks, usual) = (settings.model.channels.len(), Settings::default().model.channels.len());
    ensure!(
        blocks == usual,
        "it has {blocks} blocks where the recipe has {usual}, so its pooling is not known"
    );
    settings.model.gru_hidden = required("rnn.rnn.weight_hh_l0", 1)?;
    settings.model.gru_layers =
        (0..).map_while(|layer| size(&format!("rnn.rnn.weight_hh_l{layer}"), 0)).count();

    let (classes, outputs) =
        (classes.map_or(DESED_CLASSES.map(String::from).to_vec(), Vec::from), required("dense.weight", 0)?);
    ensure!(
        classes.len() == outputs,
        "it has {outputs} outputs, not {}; name them with --classes",
        classes.len()
    );
    Ok(Notes { settings, classes, extractor_digest: None })
}
