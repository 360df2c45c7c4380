//! Cached mel features, made available to a device.

use sedcoord_native::{cuda, elements_mut, runtime};
use tch::{Device, Kind, Tensor};

/// A set stays on the GPU if it takes at most this share of the free memory; the rest is for activations.
const RESIDENT_SHARE: f64 = 0.5;
const UPLOAD_ROWS: usize = 256;

/// The linear mel magnitudes of a list of windows.
pub struct Mels<'a> {
    rows: Vec<&'a [f32]>,
    frames: i64,
    bands: i64,
    device: Device,
    /// A copy on the GPU.
    resident: Option<Tensor>,
}

impl<'a> Mels<'a> {
    /// Each of `rows` is `[frames, bands]`. They are copied to a GPU that has room, and else read when wanted.
    pub fn new(rows: Vec<&'a [f32]>, [frames, bands]: [usize; 2], device: Device) -> Self {
        let mut mels = Mels { rows, frames: frames as i64, bands: bands as i64, device, resident: None };
        let bytes = mels.len() * frames * bands * size_of::<f32>();
        if device.is_cuda() && (bytes as f64) < RESIDENT_SHARE * cuda::free_bytes() as f64 {
            let resident = mels.buffer(mels.len());
            for start in (0..mels.len()).step_by(UPLOAD_ROWS) {
                let indices = Tensor::arange_start(start as i64, mels.len().min(start + UPLOAD_ROWS) as i64, (Kind::Int64, Device::Cpu));
                mels.gather(&indices, &mut resident.narrow(0, start as i64, indices.size()[0]));
            }
            mels.resident = Some(resident);
        }
        mels
    }

    /// The number of windows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no windows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Where [`Mels::gather`] reads its indices without waiting.
    pub fn index_device(&self) -> Device {
        if self.resident.is_some() { self.device } else { Device::Cpu }
    }

    /// Room on the device for `rows` windows.
    pub fn buffer(&self, rows: usize) -> Tensor {
        Tensor::empty([rows as i64, self.frames, self.bands], (Kind::Float, self.device))
    }

    /// Copies the windows at `indices`, which are on the [`Mels::index_device`], into `buffer`.
    pub fn gather(&self, indices: &Tensor, buffer: &mut Tensor) {
        if let Some(resident) = &self.resident {
            let _ = resident.index_select_out(buffer, 0, indices);
        } else if self.device == Device::Cpu {
            self.read(indices, buffer);
        } else {
            let mut staged = Tensor::empty(buffer.size(), (Kind::Float, Device::Cpu));
            self.read(indices, &mut staged);
            buffer.copy_(&staged);
        }
    }

    fn read(&self, indices: &Tensor, buffer: &mut Tensor) {
        let (indices, rows) = (Vec::<i64>::try_from(indices).expect("indices are a list"), &self.rows);
        runtime::for_each_chunk(elements_mut(buffer), (self.frames * self.bands) as usize, |row, values| {
            values.copy_from_slice(rows[indices[row] as usize]);
        });
    }
}
