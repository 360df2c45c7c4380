//! Launches `mels.cu`.

use tch::{Device, Kind, Tensor};

use super::kernel::Program;
use crate::tensor::address;

/// Mirrored by `Args` in `mels.cu`.
#[repr(C)]
struct Args {
    waveforms: *const f32,
    window: *const f32,
    spans: *const i32,
    weights: *const f32,
    mels: *mut f32,
    rows: u32,
    samples: u32,
    frames: u32,
    hop: u32,
    bands: u32,
}

/// From waveforms to linear mel magnitudes in one float32 kernel, with no spectrum stored.
pub struct FusedMels {
    window: Tensor,
    /// Int32 `[bands, 2]`: each band's first bin, and how many it has.
    spans: Tensor,
    /// `[widest span, bands]`.
    weights: Tensor,
    hop: usize,
}

pub(super) fn program(n_fft: usize) -> Program {
    Program { name: c"mels.cu", source: include_str!("mels.cu"), defines: vec![("N_FFT", n_fft)] }
}

impl FusedMels {
    /// `filter_bank` is `[bins, bands]`. `None` unless the window's length is a power of two from 256 to 4096.
    pub fn new(window: &[f32], filter_bank: &[f32], hop: usize, device: Device) -> Option<FusedMels> {
        if !window.len().is_power_of_two() || !(256..=4096).contains(&window.len()) {
            return None;
        }
        let bins = window.len() / 2 + 1;
        let bands = filter_bank.len() / bins;
        let span = |band| {
            let used = |bin: &usize| filter_bank[bin * bands + band] != 0.0;
            (0..bins)
                .find(used)
                .zip((0..bins).rfind(used))
                .map_or([0, 0], |(first, last)| [first, last + 1 - first])
        };
        let spans: Vec<[usize; 2]> = (0..bands).map(span).collect();
        let widest = spans.iter().map(|[_, len]| *len).fold(1, usize::max);
        let weight =
            |index: usize| filter_bank.get(index + spans[index % bands][0] * bands).copied().unwrap_or(0.0);
        Some(FusedMels {
            window: Tensor::from_slice(window).to(device),
            spans: Tensor::from_slice(
                &spans.as_flattened().iter().map(|&bin| bin as i32).collect::<Vec<_>>(),
            )
            .to(device),
            weights: Tensor::from_slice(&(0..widest * bands).map(weight).collect::<Vec<_>>()).to(device),
            hop,
        })
    }

    /// From `[rows, samples]` to `[rows, frames, bands]`. Frames are centred, and the ends are reflected.
    pub fn compute(&self, waveforms: &Tensor) -> Tensor {
        let (rows, samples) = waveforms.size2().expect("waveforms are rows of samples");
        let (device, n_fft, bands) = (self.window.device(), self.window.numel(), self.spans.numel() / 2);
        assert!(samples as usize > n_fft / 2, "a waveform is too short to reflect");
        let frames = 1 + samples / self.hop as i64;
        let mels = Tensor::empty([rows, frames, bands as i64], (Kind::Float, device));
        let args = Args {
            waveforms: address(waveforms, device, Kind::Float, &[rows, samples]),
            window: self.window.data_ptr().cast(),
            spans: self.spans.data_ptr().cast(),
            weights: self.weights.data_ptr().cast(),
            mels: mels.data_ptr().cast(),
            rows: rows as u32,
            samples: samples as u32,
            frames: frames as u32,
            hop: self.hop as u32,
            bands: bands as u32,
        };
        let kernel = program(n_fft).kernel(c"mels", n_fft / 8);
        // SAFETY: the waveforms were checked, and the other tensors were made to these sizes.
        unsafe { kernel.launch([kernel.resident_blocks.min((rows * frames) as u32), 1], &args) };
        mels
    }
}
