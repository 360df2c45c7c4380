//! Named tensors from the files that PyTorch users save. No pickled code is run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pytorch_reader::{DType, PickleValue, PytorchReader};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde_json::Value;
use tch::{Kind, Tensor};

use crate::{Error, Result};

/// The safetensors format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A safetensors file, or one that `torch.save` wrote in either of its formats. Opening reads names and shapes only.
///
/// A tensor in nested dictionaries is named by its keys joined with dots. Values that are not tensors are left out.
pub struct StateDict {
    path: PathBuf,
    file: File,
    entries: BTreeMap<String, Entry>,
}

struct Entry {
    shape: Vec<i64>,
    /// `None` unless it is a floating type.
    kind: Option<Kind>,
    place: Place,
}

enum Place {
    Pickled(pytorch_reader::Tensor),
    Bytes { start: u64, len: usize },
}

impl StateDict {
    /// Tells the format from the contents, whatever the file is called.
    pub fn open(path: &Path) -> Result<StateDict> {
        let refuse = |problem: String| Error::in_file(path, problem);
        let mut start = [0; 9];
        let file = File::open(path).map_err(|error| refuse(error.to_string()))?;
        file.read_exact_at(&mut start, 0)
            .map_err(|error| refuse(format!("it holds no weights ({error})")))?;
        let entries = match start {
            [header_len @ .., b'{'] => safetensors_entries(&file, u64::from_le_bytes(header_len))
                .map_err(|error| refuse(format!("it is not a whole safetensors file ({error})")))?,
            _ if start.starts_with(b"version h") => {
                return Err(refuse("it is a Git LFS pointer; `git lfs pull` fetches the weights".into()));
            }
            _ => pickled_entries(path).map_err(|error| {
                refuse(format!("it is neither a safetensors file nor a whole one from torch.save ({error})"))
            })?,
        };
        Ok(StateDict { path: path.into(), file, entries })
    }

    /// Every tensor's name, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// What comes before `name` in each name that ends with it, such as `""`, `"module."` or
    /// `"state_dict.sed_student."`. Sorted.
    pub fn prefixes<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let prefixes = self.names().filter_map(move |whole| whole.strip_suffix(name));
        prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.'))
    }

    /// The shape of a tensor, if there is one of that name.
    pub fn shape(&self, name: &str) -> Option<&[i64]> {
        self.entries.get(name).map(|entry| entry.shape.as_slice())
    }

    /// Succeeds if there is a floating-point tensor of this name and shape.
    pub fn expect(&self, name: &str, shape: &[i64]) -> Result<()> {
        let (entry, _) = self.entry(name)?;
        if entry.shape != shape {
            return Err(self.refuse(format!("the tensor {name} is {:?}, not {shape:?}", entry.shape)));
        }
        Ok(())
    }

    /// A floating-point tensor, as float32 on the CPU. One that is not finite is refused.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        let (entry, kind) = self.entry(name)?;
        let bytes = match entry.place {
            Place::Pickled(ref tensor) => tensor.read(),
            Place::Bytes { start, len } => read_at(&self.file, start, len),
        };
        let bytes =
            bytes.map_err(|error| self.refuse(format!("the tensor {name} is unreadable ({error})")))?;
        let tensor = Tensor::from_data_size(&bytes, &entry.shape, kind).to_kind(Kind::Float);
        if !crate::is_finite(&tensor) {
            return Err(self.refuse(format!("the tensor {name} holds NaN or infinity")));
        }
        Ok(tensor)
    }

    /// The plain data under a top-level `key` of a file from `torch.save`. Any other object is `null`.
    pub fn plain_data(&self, key: &str) -> Value {
        PytorchReader::read_pickle_data(&self.path, Some(key)).map_or(Value::Null, plain)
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

    fn entry(&self, name: &str) -> Result<(&Entry, Kind)> {
        let entry =
            self.entries.get(name).ok_or_else(|| self.refuse(format!("it lacks the tensor {name}")))?;
        Ok((
            entry,
            entry.kind.ok_or_else(|| self.refuse(format!("the tensor {name} is not floating-point")))?,
        ))
    }
}

fn plain(value: PickleValue) -> Value {
    match value {
        PickleValue::Bool(value) => value.into(),
        PickleValue::Int(value) => value.into(),
        PickleValue::Float(value) => value.into(),
        PickleValue::String(value) => value.into(),
        PickleValue::List(items) => items.into_iter().map(plain).collect(),
        PickleValue::Dict(entries) => entries.into_iter().map(|(key, value)| (key, plain(value))).collect(),
        PickleValue::None | PickleValue::Bytes(_) | PickleValue::Unsupported(_) => Value::Null,
    }
}

fn read_at(file: &File, start: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn signed(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&size| size as i64).collect()
}

fn safetensors_entries(file: &File, header_len: u64) -> io::Result<BTreeMap<String, Entry>> {
    if header_len > MAX_HEADER_BYTES {
        return Err(io::Error::other("its header is too long"));
    }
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
        let place = Place::Bytes { start: data_start + from as u64, len: to - from };
        (name, Entry { shape: signed(&info.shape), kind, place })
    });
    Ok(entries.collect())
}

fn pickled_entries(
    path: &Path,
) -> std::result::Result<BTreeMap<String, Entry>, pytorch_reader::PytorchError> {
    let entries = PytorchReader::new(path)?.into_tensors().into_iter().map(|(name, tensor)| {
        let kind = match tensor.dtype() {
            DType::F64 => Some(Kind::Double),
            DType::F32 => Some(Kind::Float),
            DType::F16 => Some(Kind::Half),
            DType::BF16 => Some(Kind::BFloat16),
            _ => None,
        };
        (name, Entry { shape: signed(tensor.shape()), kind, place: Place::Pickled(tensor) })
    });
    Ok(entries.collect())
}
