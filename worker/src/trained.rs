//! A trained CRNN in a file: a sedcoord model, or a checkpoint or state dict of the DCASE recipe.

mod foreign;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{bail, ensure};
pub use foreign::Foreign;
use sedcoord_extractors::StateDict;
use sedcoord_model::{Crnn, Weights};
use sedcoord_outputs::model::PREFIXES;
use sedcoord_sweep::Network;
use sedcoord_tables::label_key;
use tch::Device;

use crate::failure::BadInput;
use crate::model_file::Notes;

/// Every CRNN has this tensor.
const FIRST_TENSOR: &str = "cnn.cnn.conv0.weight";
/// How the names of a CRNN's tensors begin.
const PARTS: [&str; 6] = ["cnn.", "rnn.", "dense", "cat_tf.", "shrink_emb.", "frame_embs_encoder."];

pub struct Trained {
    file: StateDict,
    /// If sedcoord wrote the file.
    pub notes: Option<Notes>,
}

impl Trained {
    pub fn open(path: &Path) -> anyhow::Result<Trained> {
        Ok(Trained { file: StateDict::open(path)?, notes: Notes::read(path)? })
    }

    /// What comes before the names of the `wanted` network's tensors. If none is wanted, the student or the only one.
    pub fn prefix(&self, wanted: Option<Network>) -> anyhow::Result<&str> {
        let [student, teacher] = PREFIXES;
        let (name, other) =
            if wanted == Some(Network::Teacher) { (teacher, student) } else { (student, teacher) };
        let prefixes: Vec<&str> = self.file.prefixes(FIRST_TENSOR).collect();
        match (prefixes.iter().find(|prefix| prefix.contains(name)), &prefixes[..]) {
            (Some(prefix), _) => Ok(prefix),
            (None, []) => bail!("it holds no CRNN: there is no tensor {FIRST_TENSOR}"),
            (None, [only]) if wanted.is_none() || !only.contains(other) => Ok(only),
            (None, _) => bail!("it has no network under {name:?}, only under {prefixes:?}"),
        }
    }

    /// The names of the outputs, in order. `given` are the user's, which messages call `option`.
    pub fn classes(
        &self,
        prefix: &str,
        given: Option<&[String]>,
        option: &str,
    ) -> anyhow::Result<Vec<String>> {
        let classes = match (&self.notes, given) {
            (Some(_), Some(_)) => bail!("it names its own classes, so {option} does not apply"),
            (Some(notes), None) => notes.classes.clone(),
            (None, Some(given)) => given.iter().map(|class| class.trim().to_owned()).collect(),
            (None, None) => sedcoord_data::DESED_CLASSES.map(String::from).into(),
        };
        let outputs = self.file.shape(&format!("{prefix}dense.weight")).and_then(<[_]>::first);
        let Some(&outputs) = outputs else { bail!("it lacks the tensor dense.weight") };
        ensure!(
            classes.len() as i64 == outputs,
            "it has {outputs} outputs, not {}; name them in order with {option}",
            classes.len()
        );
        let is_printable = |class: &String| !class.is_empty() && !class.contains(char::is_control);
        let distinct = BTreeSet::from_iter(classes.iter().map(|class| label_key(class))).len();
        ensure!(
            distinct > 0 && distinct == classes.len() && classes.iter().all(is_printable),
            "its classes need distinct names"
        );
        Ok(classes)
    }

    /// What can be told of a file that sedcoord did not write.
    pub fn foreign<'a>(&'a self, prefix: &'a str) -> anyhow::Result<Foreign<'a>> {
        Foreign::new(&self.file, prefix)
    }

    /// The file's weights for `network`, on the CPU. Output `n` is the file's output `places[n]`, or is as `seed`
    /// starts it where that is `None`.
    pub fn weights(
        &self,
        prefix: &str,
        network: &Crnn,
        places: &[Option<usize>],
        seed: u64,
    ) -> anyhow::Result<Weights> {
        let weights = network.start(seed, Device::Cpu);
        let outputs = self.file.shape(&format!("{prefix}dense.weight")).and_then(<[_]>::first);
        let mut unused = BTreeSet::from_iter(self.file.names().filter_map(|name| name.strip_prefix(prefix)));
        for (name, mut tensor) in network.named(&weights) {
            unused.remove(name);
            let (stored, mut shape) = (format!("{prefix}{name}"), tensor.size());
            if !name.starts_with("dense") {
                self.file.expect(&stored, &shape)?;
                tensor.copy_(&self.file.read(&stored)?);
                continue;
            }
            shape[0] = outputs.copied().unwrap_or(0);
            self.file.expect(&stored, &shape)?;
            let rows = self.file.read(&stored)?;
            for (output, place) in (0..).zip(places).filter_map(|(output, &place)| Some((output, place?))) {
                tensor.get(output).copy_(&rows.get(place as i64));
            }
        }
        let matters = |name: &&str| {
            PARTS.iter().any(|part| name.starts_with(part)) && !name.ends_with("num_batches_tracked")
        };
        if let Some(name) = unused.into_iter().find(matters) {
            bail!("the network has no place for its tensor {name}");
        }
        Ok(weights)
    }
}

/// For `map_err`: what is wrong with a model file is the user's to mend, and its message names the file once.
pub fn blaming(path: &Path) -> impl Fn(anyhow::Error) -> BadInput {
    move |error| {
        let (name, cause) = (path.display().to_string(), format!("{error:#}"));
        BadInput(if cause.starts_with(&name) { cause } else { format!("{name}: {cause}") })
    }
}

/// For each of `wanted`, its place among `classes`. Letter case and the like do not count.
pub fn places(wanted: &[String], classes: &[String]) -> Vec<Option<usize>> {
    let keys = Vec::from_iter(classes.iter().map(|class| label_key(class)));
    wanted
        .iter()
        .map(|class| label_key(class))
        .map(|class| keys.iter().position(|key| *key == class))
        .collect()
}
