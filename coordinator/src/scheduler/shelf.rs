//! Keeps finished records out of memory.
//!
//! They are read only for results. The store cannot serve them, since it may be across the network, so a copy waits
//! in a temporary file that has no name and goes with the process.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, PoisonError, RwLock};

/// Records are written this many bytes at a time, so that loading them takes few system calls and a small
/// coordinator needs no file.
const PAGE_BYTES: usize = 256 << 10;
/// A file is freed when the last of its records goes, so deleted sweeps give their space back.
const FILE_BYTES: u64 = 64 << 20;

/// Records that lie one after another.
#[derive(Debug)]
enum Page {
    InMemory(Vec<u8>),
    InFile { file: Arc<File>, offset: u64 },
}

impl Default for Page {
    fn default() -> Self {
        Self::InMemory(Vec::new())
    }
}

/// A record's bytes, wherever they are.
#[derive(Debug, Clone)]
pub(super) struct Parcel {
    page: Arc<RwLock<Page>>,
    start: u32,
    length: u32,
}

impl Parcel {
    pub fn open(&self) -> Vec<u8> {
        match &*self.page.read().unwrap_or_else(PoisonError::into_inner) {
            Page::InMemory(page) => page[self.start as usize..][..self.length as usize].to_vec(),
            Page::InFile { file, offset } => {
                let mut bytes = vec![0; self.length as usize];
                file.read_exact_at(&mut bytes, offset + u64::from(self.start))
                    .expect("a temporary file can be read back");
                bytes
            }
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Shelf {
    /// The page that is being filled.
    page: Arc<RwLock<Page>>,
    /// The file that is being filled, and its length.
    file: Option<(Arc<File>, u64)>,
}

impl Shelf {
    /// Where the temporary folder is full or missing, the record costs memory and nothing else.
    pub fn put(&mut self, bytes: &[u8]) -> Parcel {
        let shared = self.page.clone();
        let mut page = shared.write().unwrap_or_else(PoisonError::into_inner);
        let Page::InMemory(contents) = &mut *page else { unreachable!("a page is written once it is full") };
        let parcel =
            Parcel { page: shared.clone(), start: contents.len() as u32, length: bytes.len() as u32 };
        contents.extend(bytes);
        if contents.len() >= PAGE_BYTES {
            match self.append(contents) {
                Ok(written) => *page = written,
                Err(_) => contents.shrink_to_fit(),
            }
            self.page = Arc::default();
        }
        parcel
    }

    fn append(&mut self, bytes: &[u8]) -> std::io::Result<Page> {
        let (file, end) = match &mut self.file {
            Some(current) if current.1 < FILE_BYTES => current,
            full => full.insert((tempfile::tempfile()?.into(), 0)),
        };
        file.write_all_at(bytes, *end)?;
        Ok(Page::InFile { file: file.clone(), offset: std::mem::replace(end, *end + bytes.len() as u64) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_come_back_whole_from_any_page_and_file() {
        let lengths = [1, 5000, 0, PAGE_BYTES, 2 * PAGE_BYTES, 900, PAGE_BYTES, 3000];
        let records = lengths.map(|length| Vec::from_iter((0..length).map(|at| ((at + length) % 251) as u8)));
        let mut shelf = Shelf::default();
        let mut parcels = Vec::new();
        for record in &records {
            parcels.push(shelf.put(record));
            shelf.file.iter_mut().filter(|_| record.len() == 900).for_each(|(_, end)| *end = FILE_BYTES);
        }
        drop(shelf);
        assert!(parcels.iter().zip(&records).all(|(parcel, record)| parcel.open() == *record));
        assert!(matches!(*parcels[5].page.read().unwrap(), Page::InFile { offset: 0, .. }));
        assert!(matches!(*parcels[7].page.read().unwrap(), Page::InMemory(_)));
    }
}
