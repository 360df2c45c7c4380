//! Our safetensors files, as libtorch's tensors.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, ensure};
use safetensors::Dtype;
pub use sedcoord_outputs::tensors::Format;
use sedcoord_outputs::tensors::{self, UnknownVersion};
use tch::{Device, Kind, Tensor};

use crate::failure::JobFailed;

/// Collects a file's contents.
pub struct Writer(tensors::Writer);

impl Writer {
    pub fn new(format: &Format) -> Writer {
        Writer(tensors::Writer::new(format))
    }

    pub fn note(&mut self, key: &str, value: &impl serde::Serialize) {
        self.0.note(key, value);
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
        self.0.add_bytes(name, dtype, tensor.size().iter().map(|&size| size as usize).collect(), bytes);
    }

    pub fn save(self, path: &Path) -> anyhow::Result<()> {
        write_atomically(path, &self.0.to_bytes()?)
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
pub struct Reader(tensors::Reader);

impl Reader {
    /// A version that this release does not know is a [`JobFailed`].
    pub fn open(path: &Path, format: &Format) -> anyhow::Result<Reader> {
        Self::open_if_ours(path, format)?
            .with_context(|| format!("{} is not a {} file", path.display(), format.name))
    }

    /// Like [`Reader::open`], but a file that has none of our formats is `None`.
    pub fn open_if_ours(path: &Path, format: &Format) -> anyhow::Result<Option<Reader>> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        match tensors::Reader::if_ours(&path.to_string_lossy(), bytes, format) {
            Err(error) if error.is::<UnknownVersion>() => Err(JobFailed(error.to_string()).into()),
            read => Ok(read?.map(Reader)),
        }
    }

    pub fn note<T: serde::de::DeserializeOwned>(&self, key: &str) -> anyhow::Result<T> {
        self.0.note(key)
    }

    pub fn optional_note<T: serde::de::DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        self.0.optional_note(key)
    }

    /// Fills each float32 tensor from the stored one called `prefix` and its name.
    pub fn fill<'a>(
        &self,
        prefix: &str,
        targets: impl Iterator<Item = (&'a str, Tensor)>,
    ) -> anyhow::Result<()> {
        let stored = self.0.tensors()?;
        for (name, mut target) in targets {
            let (name, size) = (format!("{prefix}{name}"), target.size());
            let view =
                stored.tensor(&name).with_context(|| format!("{} lacks the tensor {name}", self.0.name))?;
            let fits = view.dtype() == Dtype::F32
                && view.shape().iter().map(|&size| size as i64).eq(size.iter().copied());
            ensure!(fits, "{name} in {} is not float32 {size:?}", self.0.name);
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
