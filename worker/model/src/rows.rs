//! Cached features or embeddings, made available to a device.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use sedcoord_native::{cuda, elements_mut, runtime};
use tch::{Device, Kind, Tensor};

/// A set stays on the GPU if it takes at most this share of the free memory; the rest is for activations.
const RESIDENT_SHARE: f64 = 0.5;
const UPLOAD_BYTES: usize = 64 << 20;

/// Where rows of one size are kept.
pub trait RowSource: Sync {
    /// How many there are.
    fn rows(&self) -> usize;

    /// Fills `bytes` with a row.
    fn read(&self, row: usize, bytes: &mut [u8]) -> io::Result<()>;

    /// Says that a row will soon be read, so that a disk can start on it.
    fn announce(&self, _row: usize) {}
}

impl RowSource for Vec<&[f32]> {
    fn rows(&self) -> usize {
        self.len()
    }

    fn read(&self, row: usize, bytes: &mut [u8]) -> io::Result<()> {
        bytes.copy_from_slice(bytemuck::cast_slice(self[row]));
        Ok(())
    }
}

/// A matrix for each of a list of windows: its mel magnitudes, or its embedding.
pub struct Rows<'a> {
    source: Box<dyn RowSource + 'a>,
    size: [i64; 2],
    kind: Kind,
    device: Device,
    /// A copy on the GPU.
    resident: Option<Tensor>,
    /// Page-locked memory through which rows reach a GPU.
    staging: RefCell<Option<Tensor>>,
    reading: Cell<Duration>,
}

impl<'a> Rows<'a> {
    /// Each row has `size` values of type `kind`. They are copied to a GPU that has room, and else read when
    /// wanted.
    pub fn new(source: impl RowSource + 'a, size: [usize; 2], kind: Kind, device: Device) -> Self {
        let mut rows = Rows::streamed(source, size, kind, device);
        let bytes = rows.len() * rows.row_bytes();
        if device.is_cuda() && (bytes as f64) < RESIDENT_SHARE * cuda::free_bytes() as f64 {
            let (resident, at_once) = (rows.buffer(rows.len()), UPLOAD_BYTES.div_ceil(rows.row_bytes()));
            for start in (0..rows.len()).step_by(at_once) {
                let indices = Tensor::arange_start(
                    start as i64,
                    rows.len().min(start + at_once) as i64,
                    (Kind::Int64, Device::Cpu),
                );
                rows.gather(&indices, &mut resident.narrow(0, start as i64, indices.size()[0]));
            }
            (rows.resident, rows.staging, rows.reading) =
                (Some(resident), RefCell::default(), Cell::default());
        }
        rows
    }

    /// Like [`Rows::new`], for float32 rows that lie end to end.
    pub fn of_values(values: &'a [f32], size: [usize; 2], device: Device) -> Self {
        Rows::new(Vec::from_iter(values.chunks(size[0] * size[1])), size, Kind::Float, device)
    }

    /// Like [`Rows::new`], but always read when wanted.
    pub fn streamed(source: impl RowSource + 'a, size: [usize; 2], kind: Kind, device: Device) -> Self {
        Rows {
            source: Box::new(source),
            size: size.map(|size| size as i64),
            kind,
            device,
            resident: None,
            staging: RefCell::default(),
            reading: Cell::default(),
        }
    }

    /// The number of windows.
    pub fn len(&self) -> usize {
        self.source.rows()
    }

    /// Whether there are no windows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The time that [`Rows::gather`] has spent reading from the source.
    pub fn reading(&self) -> Duration {
        self.reading.get()
    }

    /// Where [`Rows::gather`] reads its indices without waiting.
    pub fn index_device(&self) -> Device {
        if self.resident.is_some() { self.device } else { Device::Cpu }
    }

    /// Room on the device for `rows` windows.
    pub fn buffer(&self, rows: usize) -> Tensor {
        Tensor::empty([rows as i64, self.size[0], self.size[1]], (self.kind, self.device))
    }

    /// A new tensor of the windows at `indices`, which are on the [`Rows::index_device`].
    pub fn select(&self, indices: &Tensor) -> Tensor {
        let mut buffer = self.buffer(indices.numel());
        self.gather(indices, &mut buffer);
        buffer
    }

    /// Copies the windows at `indices`, which are on the [`Rows::index_device`], into `buffer`.
    pub fn gather(&self, indices: &Tensor, buffer: &mut Tensor) {
        if let Some(resident) = &self.resident {
            let _ = resident.index_select_out(buffer, 0, indices);
        } else if self.device == Device::Cpu {
            self.read(indices, buffer);
        } else {
            // Reading overlaps the work that the GPU has queued. The copy then waits for that work.
            let staged = self.staging(buffer);
            self.read(indices, &staged);
            buffer.copy_(&staged);
        }
    }

    /// Says which windows the next [`Rows::gather`] will want.
    pub fn announce(&self, indices: &Tensor) {
        if self.resident.is_none() {
            listed(indices).into_iter().for_each(|row| self.source.announce(row as usize));
        }
    }

    fn row_bytes(&self) -> usize {
        (self.size[0] * self.size[1]) as usize * self.kind.elt_size_in_bytes()
    }

    fn staging(&self, like: &Tensor) -> Tensor {
        let mut staging = self.staging.borrow_mut();
        staging.take_if(|staging| staging.numel() < like.numel());
        let staging = staging.get_or_insert_with(|| {
            let pageable = Tensor::empty(like.size(), (self.kind, Device::Cpu));
            pageable.f_pin_memory(self.device).unwrap_or(pageable)
        });
        staging.narrow(0, 0, like.size()[0])
    }

    fn read(&self, indices: &Tensor, buffer: &Tensor) {
        let (start, indices, source, failure) =
            (Instant::now(), listed(indices), &*self.source, OnceLock::new());
        runtime::for_each_chunk(
            elements_mut(&mut buffer.view_dtype(Kind::Uint8)),
            self.row_bytes(),
            |row, bytes| {
                if let Err(error) = source.read(indices[row] as usize, bytes) {
                    failure.set(error).ok();
                }
            },
        );
        if let Some(error) = failure.get() {
            panic!("cannot read the cache: {error}");
        }
        self.reading.set(self.reading.get() + start.elapsed());
    }
}

fn listed(indices: &Tensor) -> Vec<i64> {
    Vec::try_from(indices).expect("indices are a list")
}
