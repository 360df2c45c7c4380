//! Safetensors files that say which of our formats, and which version of it, they hold.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, bail, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tch::{Device, Kind, Tensor};

use crate::failure::JobFailed;

/// A kind of file, and the version of it that this release writes.
pub struct Format {
    pub name: &'static str,
    pub version: u32,
}

/// Collects a file's contents.
pub struct Writer {
    metadata: HashMap<String, String>,
    tensors: Vec<(String, Dtype, Vec<usize>, Vec<u8>)>,
}

impl Writer {
    pub fn new(format: &Format) -> Writer {
        let metadata = [("sedcoord_format", format.name.to_owned()), ("version", format.version.to_string())];
        Writer { metadata: metadata.map(|(key, value)| (key.to_owned(), value)).into(), tensors: Vec::new() }
    }

    /// Metadata is text, so `value` is stored as JSON.
    pub fn note(&mut self, key: &str, value: &impl Serialize) {
        self.metadata.insert(key.into(), serde_json::to_string(value).expect("metadata is plain data"));
    }

    pub fn add(&mut self, name: String, tensor: &Tensor) {
        let dtype = match tensor.kind() {
            Kind::Float => Dtype::F32,
            Kind::Double => Dtype::F64,
            Kind::Int64 => Dtype::I64,
            kind => unreachable!("no format holds {kind:?}"),
        };
        let mut bytes = vec![0; tensor.numel() * tensor.kind().elt_size_in_bytes()];
        tensor.to(Device::Cpu).copy_data_u8(&mut bytes, tensor.numel());
        self.tensors.push((name, dtype, tensor.size().iter().map(|&size| size as usize).collect(), bytes));
    }

    pub fn save(self, path: &Path) -> anyhow::Result<()> {
        let views = self.tensors.iter().map(|(name, dtype, shape, bytes)| {
            (name, TensorView::new(*dtype, shape.clone(), bytes).expect("the bytes are the tensor's"))
        });
        write_atomically(path, &safetensors::serialize(views, Some(self.metadata))?)
    }
}

/// Replaces `path` whole, readable by this user alone.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        io::Write::write_all(&mut file, bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A file in memory.
pub struct Reader {
    path: PathBuf,
    bytes: Vec<u8>,
    metadata: HashMap<String, String>,
}

impl Reader {
    /// A version that this release does not know is a [`JobFailed`].
    pub fn open(path: &Path, format: &Format) -> anyhow::Result<Reader> {
        Self::open_if_ours(path, format)?
            .with_context(|| format!("{} is not a {} file", path.display(), format.name))
    }

    /// Like [`Reader::open`], but a file that has none of our formats is `None`.
    pub fn open_if_ours(path: &Path, format: &Format) -> anyhow::Result<Option<Reader>> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let metadata =
            SafeTensors::read_metadata(&bytes).ok().and_then(|(_, header)| header.metadata().clone());
        let reader = Reader { path: path.into(), bytes, metadata: metadata.unwrap_or_default() };
        let Some(name) = reader.metadata.get("sedcoord_format") else { return Ok(None) };
        ensure!(name == format.name, "{} is a {name:?} file, not a {} file", path.display(), format.name);
        let version: u32 = reader.note("version")?;
        if version != format.version {
            bail!(JobFailed(format!(
                "{} has version {version}; this sedcoord reads {}",
                path.display(),
                format.version
            )));
        }
        Ok(Some(reader))
    }

    pub fn note<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<T> {
        let text = self
            .metadata
            .get(key)
            .with_context(|| format!("{} lacks the entry {key}", self.path.display()))?;
        serde_json::from_str(text)
            .with_context(|| format!("the entry {key} of {} is unreadable", self.path.display()))
    }

    /// Fills each float32 tensor from the stored one called `prefix` and its name.
    pub fn fill<'a>(
        &self,
        prefix: &str,
        targets: impl Iterator<Item = (&'a str, Tensor)>,
    ) -> anyhow::Result<()> {
        let stored = SafeTensors::deserialize(&self.bytes)?;
        for (name, mut target) in targets {
            let (name, size) = (format!("{prefix}{name}"), target.size());
            let view = stored
                .tensor(&name)
                .with_context(|| format!("{} lacks the tensor {name}", self.path.display()))?;
            let fits = view.dtype() == Dtype::F32
                && view.shape().iter().map(|&size| size as i64).eq(size.iter().copied());
            ensure!(fits, "{name} in {} is not float32 {size:?}", self.path.display());
            target.copy_(&Tensor::from_data_size(view.data(), &size, Kind::Float));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_format_version_and_shape_are_read() {
        let (folder, format) = (tempfile::tempdir().unwrap(), Format { name: "model", version: 2 });
        let (path, values) = (folder.path().join("file"), Tensor::from_slice(&[1f32, 2.0, 3.0]));
        let mut writer = Writer::new(&format);
        writer.add("a.b".into(), &values);
        writer.note("classes", &["Dog"]);
        writer.save(&path).unwrap();

        let (reader, read) = (Reader::open(&path, &format).unwrap(), values.zeros_like());
        reader.fill("a.", [("b", read.shallow_clone())].into_iter()).unwrap();
        assert!(read.equal(&values) && reader.note::<Vec<String>>("classes").unwrap() == ["Dog"]);
        let refusal = |name, tensor| reader.fill("a.", [(name, tensor)].into_iter()).unwrap_err().to_string();
        assert!(refusal("c", read.shallow_clone()).contains("lacks the tensor a.c"));
        assert!(refusal("b", read.view([1, 3])).contains("is not float32 [1, 3]"));
        assert!(
            Reader::open(&path, &Format { name: "model", version: 1 })
                .is_err_and(|error| error.is::<JobFailed>())
        );
        assert!(Reader::open(&path, &Format { name: "checkpoint", version: 2 }).is_err());
    }
}
