//! Named tensors from the files that PyTorch users save. No pickled code is run.

mod pickle;
mod torch_objects;
mod torch_save;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde_json::Value;
use tch::{Kind, Tensor};

use self::torch_objects::View;
use self::torch_save::TorchFile;
use crate::format::Format;
use crate::{Error, Result};

/// A safetensors file, or one that `torch.save` wrote in either of its formats. Opening reads names and shapes only.
///
/// A tensor in nested dictionaries is named by its keys joined with dots. Values that are not tensors are left out.
pub struct StateDict {
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    Safetensors { file: File, tensors: BTreeMap<String, Stored> },
    Torch { file: TorchFile, tensors: BTreeMap<String, View> },
}

/// A tensor of a safetensors file.
struct Stored {
    shape: Vec<i64>,
    /// This is `None` unless the elements are floating-point.
    kind: Option<Kind>,
    start: u64,
    len: usize,
}

impl StateDict {
    /// Tells the format from the contents, whatever the file is called.
    pub fn open(path: &Path) -> Result<StateDict> {
        let refuse = |problem: &str| Error::in_file(path, problem);
        let format = Format::of(path)?;
        let file = File::open(path).map_err(|error| Error::in_file(path, error))?;
        let torch = |file: io::Result<TorchFile>| {
            let read = file.and_then(|file| Ok((torch_objects::tensors(&file.pickle)?, file)));
            let (tensors, file) = read.map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => refuse("it is cut short, so copy or download it again"),
                _ => refuse(&format!("it is from torch.save, but cannot be read: {error}")),
            })?;
            Ok(Contents::Torch { file, tensors })
        };
        let contents = match format {
            Format::Safetensors => {
                let tensors = safetensors_entries(&file)
                    .map_err(|error| refuse(&format!("it is not a whole safetensors file ({error})")))?;
                Contents::Safetensors { file, tensors }
            }
            Format::TorchZip => torch(TorchFile::open_zip(file))?,
            Format::TorchLegacy => torch(TorchFile::open_legacy(file))?,
            Format::TorchScript => {
                return Err(refuse(
                    "it is a TorchScript program, which can only be an extractor of the kind `torchscript`",
                ));
            }
            Format::Unknown => {
                return Err(refuse("it is neither a safetensors file nor one from torch.save"));
            }
        };
        Ok(StateDict { path: path.into(), contents })
    }

    /// Every tensor's name, sorted.
    pub fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        match &self.contents {
            Contents::Safetensors { tensors, .. } => Box::new(tensors.keys().map(String::as_str)),
            Contents::Torch { tensors, .. } => Box::new(tensors.keys().map(String::as_str)),
        }
    }

    /// What comes before `name` in each name that ends with it, such as `""`, `"module."` or
    /// `"state_dict.sed_student."`. Sorted.
    pub fn prefixes<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let prefixes = self.names().filter_map(move |whole| whole.strip_suffix(name));
        prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.'))
    }

    /// The shape of a tensor, if there is one of that name.
    pub fn shape(&self, name: &str) -> Option<&[i64]> {
        self.describe(name).map(|(shape, _)| shape)
    }

    /// Succeeds if there is a floating-point tensor of this name and shape.
    pub fn expect(&self, name: &str, shape: &[i64]) -> Result<()> {
        let (found, _) = self.floating(name)?;
        if found != shape {
            return Err(self.refuse(format!("the tensor {name} is {found:?}, not {shape:?}")));
        }
        Ok(())
    }

    /// A floating-point tensor, as float32 on the CPU. One that is not finite is refused.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        let (shape, kind) = self.floating(name)?;
        let tensor = match &self.contents {
            Contents::Safetensors { file, tensors } => {
                let Stored { start, len, .. } = tensors[name];
                read_at(file, start, len).map(|bytes| Tensor::from_data_size(&bytes, shape, kind))
            }
            Contents::Torch { file, tensors } => file.read(&tensors[name], kind),
        };
        let unreadable = |error| self.refuse(format!("the tensor {name} is unreadable ({error})"));
        let tensor = tensor.map_err(unreadable)?.to_kind(Kind::Float);
        if !crate::is_finite(&tensor) {
            return Err(self.refuse(format!("the tensor {name} holds NaN or infinity")));
        }
        Ok(tensor)
    }

    /// The plain data under a top-level `key` of a file from `torch.save`. Any other object is `null`.
    pub fn plain_data(&self, key: &str) -> Result<Value> {
        let Contents::Torch { file: TorchFile { pickle, .. }, .. } = &self.contents else {
            return Ok(Value::Null);
        };
        let data = pickle.get(pickle.root, key).map(|id| torch_objects::plain_data(pickle, id)).transpose();
        Ok(data
            .map_err(|error| self.refuse(format!("its {key} cannot be read: {error}")))?
            .unwrap_or_default())
    }

    /// The one prefix under which the file holds the network that has a tensor called `name`.
    pub(crate) fn only_prefix(&self, name: &str) -> Result<Option<String>> {
        match self.prefixes(name).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [prefix] => Ok(Some(prefix.into())),
            [first, second, ..] => {
                Err(self.refuse(format!("it holds several networks, as {first:?} and {second:?}")))
            }
        }
    }

    pub(crate) fn refuse(&self, problem: impl std::fmt::Display) -> Error {
        Error::in_file(&self.path, problem)
    }

    /// A tensor's shape, and its type if that is floating-point.
    fn describe(&self, name: &str) -> Option<(&[i64], Option<Kind>)> {
        match &self.contents {
            Contents::Safetensors { tensors, .. } => {
                tensors.get(name).map(|tensor| (tensor.shape.as_slice(), tensor.kind))
            }
            Contents::Torch { tensors, .. } => {
                tensors.get(name).map(|view| (view.shape.as_slice(), view.storage.kind))
            }
        }
    }

    fn floating(&self, name: &str) -> Result<(&[i64], Kind)> {
        match self.describe(name) {
            Some((shape, Some(kind))) => Ok((shape, kind)),
            Some(_) => Err(self.refuse(format!("the tensor {name} is not floating-point"))),
            None => Err(self.refuse(format!("it lacks the tensor {name}"))),
        }
    }
}

fn read_at(file: &File, start: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn safetensors_entries(file: &File) -> io::Result<BTreeMap<String, Stored>> {
    // `Format::of` has checked that this length is within the format's limit.
    let header_len = pickle::read_unsigned(&mut read_at(file, 0, 8)?.as_slice(), 8)?;
    // Deserialising checks that the tensors' shapes and offsets agree.
    let header: Metadata = serde_json::from_slice(&read_at(file, 8, header_len as usize)?)?;
    let (data_start, len) = (8 + header_len, file.metadata()?.len());
    let stated_len = data_start.saturating_add(header.data_len() as u64);
    if len != stated_len {
        return Err(io::Error::other(format!("it has {len} bytes of {stated_len}")));
    }
    let entries = header.tensors().into_iter().map(|(name, info)| {
        let kind = match info.dtype {
            Dtype::F64 => Some(Kind::Double),
            Dtype::F32 => Some(Kind::Float),
            Dtype::F16 => Some(Kind::Half),
            Dtype::BF16 => Some(Kind::BFloat16),
            _ => None,
        };
        let (from, to) = info.data_offsets;
        let shape = info.shape.iter().map(|&size| size as i64).collect();
        (name, Stored { shape, kind, start: data_start + from as u64, len: to - from })
    });
    Ok(entries.collect())
}
