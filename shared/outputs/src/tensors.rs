//! Safetensors files that say which of our formats, and which version of it, they hold.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use bytemuck::Pod;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A kind of file, and the version of it that this release writes.
pub struct Format {
    /// Such as `model`.
    pub name: &'static str,
    /// From 1.
    pub version: u32,
}

/// A file is of a version that this release does not read.
#[derive(Debug, thiserror::Error)]
#[error("{file} has version {found}; this sedcoord reads {known}")]
pub struct UnknownVersion {
    file: String,
    found: u32,
    known: u32,
}

impl Format {
    /// Checks the version that `file` states.
    pub fn require(&self, file: &str, found: u32) -> Result<(), UnknownVersion> {
        let unknown = || UnknownVersion { file: file.into(), found, known: self.version };
        (found == self.version).then_some(()).ok_or_else(unknown)
    }
}

/// Collects a file's contents.
pub struct Writer {
    metadata: HashMap<String, String>,
    tensors: Vec<(String, Dtype, Vec<usize>, Vec<u8>)>,
}

impl Writer {
    /// With no tensors yet.
    pub fn new(format: &Format) -> Writer {
        let metadata = [("sedcoord_format", format.name.to_owned()), ("version", format.version.to_string())];
        Writer { metadata: metadata.map(|(key, value)| (key.to_owned(), value)).into(), tensors: Vec::new() }
    }

    /// Metadata is text, so `value` is stored as JSON.
    pub fn note(&mut self, key: &str, value: &impl Serialize) {
        self.metadata.insert(key.into(), serde_json::to_string(value).expect("metadata is plain data"));
    }

    /// Adds a tensor, given its elements' bytes in order.
    pub fn add_bytes(&mut self, name: String, dtype: Dtype, shape: Vec<usize>, bytes: Vec<u8>) {
        self.tensors.push((name, dtype, shape, bytes));
    }

    /// The whole file.
    pub fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        let views = self.tensors.iter().map(|(name, dtype, shape, bytes)| {
            (name, TensorView::new(*dtype, shape.clone(), bytes).expect("the bytes are the tensor's"))
        });
        Ok(safetensors::serialize(views, Some(self.metadata.clone()))?)
    }
}

/// A file in memory.
pub struct Reader {
    /// What messages call it.
    pub name: String,
    bytes: Vec<u8>,
    metadata: HashMap<String, String>,
}

impl Reader {
    /// Reads `bytes`, which messages call `name`.
    pub fn new(name: &str, bytes: Vec<u8>, format: &Format) -> anyhow::Result<Reader> {
        Self::if_ours(name, bytes, format)?.with_context(|| format!("{name} is not a {} file", format.name))
    }

    /// Like [`Reader::new`], but a file that has none of our formats is `None`.
    pub fn if_ours(name: &str, bytes: Vec<u8>, format: &Format) -> anyhow::Result<Option<Reader>> {
        let metadata =
            SafeTensors::read_metadata(&bytes).ok().and_then(|(_, header)| header.metadata().clone());
        let reader = Reader { name: name.into(), bytes, metadata: metadata.unwrap_or_default() };
        let Some(found) = reader.metadata.get("sedcoord_format") else { return Ok(None) };
        ensure!(found == format.name, "{name} is a {found:?} file, not a {} file", format.name);
        format.require(name, reader.note("version")?)?;
        Ok(Some(reader))
    }

    /// An entry of the metadata.
    pub fn note<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<T> {
        let text = self.metadata.get(key).with_context(|| format!("{} lacks the entry {key}", self.name))?;
        serde_json::from_str(text).with_context(|| format!("the entry {key} of {} is unreadable", self.name))
    }

    /// Like [`Reader::note`], for an entry that earlier releases did not write.
    pub fn optional_note<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        self.metadata.contains_key(key).then(|| self.note(key)).transpose()
    }

    /// The tensors by name.
    pub fn tensors(&self) -> anyhow::Result<SafeTensors<'_>> {
        Ok(SafeTensors::deserialize(&self.bytes)?)
    }

    /// A tensor's elements, which `dtype` must describe.
    pub(crate) fn values<T: Pod>(&self, name: &str, dtype: Dtype) -> anyhow::Result<Vec<T>> {
        let view = self.tensors()?.tensor(name).ok().filter(|view| view.dtype() == dtype);
        let view = view.with_context(|| format!("{} lacks the {dtype} tensor {name}", self.name))?;
        Ok(view.data().chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// A copy to add to.
    pub fn to_writer(&self) -> anyhow::Result<Writer> {
        let copy = |(name, view): (String, TensorView)| {
            (name, view.dtype(), view.shape().to_vec(), view.data().to_vec())
        };
        let tensors = self.tensors()?.tensors().into_iter().map(copy).collect();
        Ok(Writer { metadata: self.metadata.clone(), tensors })
    }
}
