//! Keeps large records out of memory.
//!
//! A finished task's scores by class take kilobytes and are read only for results. The store cannot serve them, since
//! it may be across the network, so a copy waits in a temporary file that has no name and goes with the process.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Smaller records stay in memory, so that a coordinator with no results needs no file.
const SMALLEST_SHELVED: usize = 768;
/// A file is freed when the last of its records goes, so deleted sweeps give their space back.
const FILE_BYTES: u64 = 64 << 20;

/// A record's bytes, wherever they are.
#[derive(Debug, Clone)]
pub(super) enum Parcel {
    InMemory(Arc<[u8]>),
    Shelved { file: Arc<File>, offset: u32, length: u32 },
}

impl Parcel {
    pub fn open(&self) -> Cow<'_, [u8]> {
        match self {
            Self::InMemory(bytes) => Cow::Borrowed(bytes),
            Self::Shelved { file, offset, length } => {
                let mut bytes = vec![0; *length as usize];
                file.read_exact_at(&mut bytes, u64::from(*offset))
                    .expect("a temporary file can be read back");
                Cow::Owned(bytes)
            }
        }
    }
}

/// The file that is being filled, and its length.
#[derive(Debug, Default)]
pub(super) struct Shelf(Option<(Arc<File>, u64)>);

impl Shelf {
    /// Where the temporary folder is full or missing, the record costs memory and nothing else.
    pub fn put(&mut self, bytes: &[u8]) -> Parcel {
        let shelved = (bytes.len() >= SMALLEST_SHELVED).then(|| self.append(bytes).ok()).flatten();
        shelved.unwrap_or_else(|| Parcel::InMemory(bytes.into()))
    }

    fn append(&mut self, bytes: &[u8]) -> std::io::Result<Parcel> {
        let (file, end) = match &mut self.0 {
            Some(current) if current.1 < FILE_BYTES => current,
            full => full.insert((tempfile::tempfile()?.into(), 0)),
        };
        file.write_all_at(bytes, *end)?;
        let offset = std::mem::replace(end, *end + bytes.len() as u64) as u32;
        Ok(Parcel::Shelved { file: file.clone(), offset, length: bytes.len() as u32 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_come_back_whole_from_any_file() {
        let records =
            [1, 5000, 0, 900, 3000].map(|length| Vec::from_iter((0..length).map(|at| (at + length) as u8)));
        let mut shelf = Shelf::default();
        let mut parcels = Vec::new();
        for record in &records {
            parcels.push(shelf.put(record));
            shelf.0.iter_mut().filter(|_| record.len() == 900).for_each(|(_, end)| *end = FILE_BYTES);
        }
        drop(shelf);
        assert!(parcels.iter().zip(&records).all(|(parcel, record)| *parcel.open() == **record));
        assert!(
            matches!(parcels[4], Parcel::Shelved { offset: 0, .. })
                && matches!(parcels[0], Parcel::InMemory(_))
        );
    }
}
