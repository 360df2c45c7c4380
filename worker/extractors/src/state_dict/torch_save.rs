//! The two containers that `torch.save` writes: a ZIP archive since PyTorch 1.6, and a run of pickles before that.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use tch::{Kind, Tensor};
use zip::ZipArchive;
use zip::read::ZipReadOptions;

use super::pickle::{Pickle, Value, read_unsigned};
use super::read_at;
use super::torch_objects::{self, View};

/// An archive's entries may be compressed, so the file's size does not bound theirs.
const MAX_PICKLE_BYTES: u64 = 1 << 30;
const MAX_STORAGE_BYTES: u64 = 8 << 30;
/// A view with a stride of 0 can have any number of elements, however small its storage.
const MAX_ELEMENTS: i64 = 1 << 31;

pub struct TorchFile {
    pub pickle: Pickle,
    storages: Storages,
}

enum Storages {
    Zip(RefCell<Archive>),
    /// The older format has each storage's bytes at a position in the file, which is listed by the storage's key.
    Legacy {
        file: File,
        starts: HashMap<String, u64>,
    },
}

struct Archive {
    zip: ZipArchive<BufReader<File>>,
    /// The folder that holds every entry, with its slash.
    root: String,
    /// The key and the bytes of the storage that was read last. An entry is read whole so that its checksum is
    /// verified, and many tensors may view it in turn.
    latest: Option<(String, Vec<u8>)>,
}

impl TorchFile {
    pub fn open_zip(file: File) -> io::Result<TorchFile> {
        let zip = ZipArchive::new(BufReader::new(file))?;
        let roots =
            zip.file_names().flatten().filter_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()));
        let root = roots.min_by_key(String::len).ok_or_else(|| io::Error::other("it has no data.pkl"))?;
        let mut archive = Archive { zip, root, latest: None };
        if archive.read("byteorder", 16).is_ok_and(|order| order != b"little") {
            return Err(big_endian());
        }
        let pickle = Pickle::read(&mut archive.read("data.pkl", MAX_PICKLE_BYTES)?.as_slice())?;
        Ok(TorchFile { pickle, storages: Storages::Zip(archive.into()) })
    }

    /// The pickles are a magic number, a version, facts about the machine, the saved object and its storages' keys.
    /// Each storage follows as a count of elements and their bytes.
    pub fn open_legacy(file: File) -> io::Result<TorchFile> {
        let mut reader = BufReader::new(&file);
        let mut next = || Pickle::read(&mut reader);
        let (_magic, _version, machine, pickle, keys) = (next()?, next()?, next()?, next()?, next()?);
        let byte_order = machine.get(machine.root, "little_endian").map(|id| &machine.values[id]);
        if matches!(byte_order, Some(Value::Bool(false))) {
            return Err(big_endian());
        }
        let storages: HashMap<_, _> =
            torch_objects::storages(&pickle).map(|storage| (storage.key.clone(), storage)).collect();
        let (mut position, len) = (reader.stream_position()?, file.metadata()?.len());
        let mut starts = HashMap::new();
        for &key in keys.sequence(keys.root).unwrap_or_default() {
            let mut count = [0; 8];
            file.read_exact_at(&mut count, position)?;
            let elements = read_unsigned(&mut &count[..], 8)?;
            let storage = keys.string(key).and_then(|key| storages.get(key));
            let storage = storage.filter(|storage| storage.elements == elements);
            let storage =
                storage.ok_or_else(|| io::Error::other("its storages are not those of its pickle"))?;
            starts.insert(storage.key.clone(), position + 8);
            position = (position + 8).saturating_add(elements.saturating_mul(storage.element_bytes));
            if position > len {
                return Err(io::Error::other(format!("it has {len} bytes of at least {position}")));
            }
        }
        Ok(TorchFile { pickle, storages: Storages::Legacy { file, starts } })
    }

    /// The contiguous tensor, whose elements are of `kind`.
    pub fn read(&self, view: &View, kind: Kind) -> io::Result<Tensor> {
        let storage = &view.storage;
        let outside = || io::Error::other("it lies outside its storage");
        let extent = view.extent().ok_or_else(outside)?;
        if view.offset.saturating_add(extent) > storage.elements {
            return Err(outside());
        }
        let elements = view.shape.iter().fold(1, |product: i64, size| product.saturating_mul(*size.max(&1)));
        if elements > MAX_ELEMENTS || storage.elements > MAX_STORAGE_BYTES / storage.element_bytes {
            return Err(io::Error::other("it is too large"));
        }
        let (start, len) = (view.offset * storage.element_bytes, (extent * storage.element_bytes) as usize);
        let flat = |bytes: &[u8]| Tensor::from_data_size(bytes, &[extent as i64], kind);
        let flat = match &self.storages {
            Storages::Zip(archive) => {
                let mut archive = archive.borrow_mut();
                let bytes = archive.storage(&storage.key, storage.elements * storage.element_bytes)?;
                flat(bytes.get(start as usize..start as usize + len).ok_or_else(outside)?)
            }
            Storages::Legacy { file, starts } => {
                flat(&read_at(file, starts.get(&storage.key).ok_or_else(outside)? + start, len)?)
            }
        };
        let strided = flat.f_as_strided(view.shape.as_slice(), view.strides.as_slice(), 0);
        Ok(strided.map_err(|_| outside())?.contiguous())
    }
}

impl Archive {
    fn storage(&mut self, key: &str, len: u64) -> io::Result<&[u8]> {
        let latest = match self.latest.take().filter(|(latest, _)| latest == key) {
            Some(latest) => latest,
            None => (key.into(), self.read(&format!("data/{key}"), len)?),
        };
        Ok(&self.latest.insert(latest).1)
    }

    fn read(&mut self, name: &str, max_len: u64) -> io::Result<Vec<u8>> {
        let missing = || io::Error::other(format!("it has no {name}"));
        let index = self.zip.index_for_name(&format!("{}{name}", self.root)).ok_or_else(missing)?;
        // PyTorch writes a checksum of 0 when it has been told not to compute them.
        let options = ZipReadOptions::new().ignore_crc32(self.zip.by_index_raw(index)?.crc32() == 0);
        let mut bytes = Vec::new();
        self.zip.by_index_with_options(index, options)?.take(max_len + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > max_len {
            return Err(io::Error::other(format!("its {name} is over {max_len} bytes")));
        }
        Ok(bytes)
    }
}

fn big_endian() -> io::Error {
    io::Error::other("it was saved on a big-endian machine")
}
