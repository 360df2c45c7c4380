//! From waveforms to the network's input.

use std::sync::Mutex;

use sedcoord_audio::MelFrontEnd;
use sedcoord_native::cuda::FusedMels;
use sedcoord_native::{elements, elements_mut, runtime};
use sedcoord_sweep::Features;
use tch::{Device, Kind, Tensor};

use crate::Path;

const DECIBEL_RANGE: [f64; 2] = [-50.0, 80.0];
const SCALER_EPS_DECIBELS: f64 = 1e-8;

/// Takes linear mel magnitudes `[rows, frames, mels]` to decibels, and each row of those to the range [0, 1].
pub fn scaled(mels: &Tensor) -> Tensor {
    // The scaling cancels the logarithm's base, so the natural one saves a pass.
    let nepers_per_decibel = std::f64::consts::LN_10 / 20.0;
    let [floor, ceiling] = DECIBEL_RANGE.map(|decibels| (decibels * nepers_per_decibel).exp());
    let mut level = mels.clamp(floor, ceiling).log_();
    let (low, high) = (level.amin([1, 2], true), level.amax([1, 2], true));
    level -= &low;
    level /= high - low + SCALER_EPS_DECIBELS * nepers_per_decibel;
    level
}

/// Computes linear mel magnitudes on a device, with nothing cached.
pub struct FrontEnd {
    features: Features,
    window: Tensor,
    filter_bank: Tensor,
    /// On a GPU's tuned path, for the frame lengths that the kernel takes.
    fused: Option<FusedMels>,
    /// Each CPU thread at work needs one, with its plan and scratch space.
    idle: Mutex<Vec<MelFrontEnd>>,
}

impl FrontEnd {
    /// For waveforms on `device`.
    pub fn new(features: &Features, path: Path, device: Device) -> FrontEnd {
        let constants = MelFrontEnd::new(features);
        let (window, filter_bank) = (constants.window(), constants.filter_bank());
        let fusable = device.is_cuda() && path != Path::Plain;
        let mut front_end = FrontEnd {
            features: features.clone(),
            window: Tensor::from_slice(window).to(device),
            filter_bank: Tensor::from_slice(&filter_bank).view([-1, features.n_mels as i64]).to(device),
            fused: fusable.then(|| FusedMels::new(window, &filter_bank, features.hop, device)).flatten(),
            idle: Mutex::default(),
        };
        // Like the network's kernels, this one is trusted only once it has agreed with libtorch on this device.
        front_end.fused = front_end.fused.take().filter(|fused| {
            let noise = Tensor::randn([2, features.samples() as i64], (Kind::Float, device));
            fused.compute(&noise).allclose(&front_end.by_libtorch(&noise), 1e-3, 1e-3, false)
        });
        front_end
    }

    /// Whether a GPU computes it in one kernel.
    pub fn is_fused(&self) -> bool {
        self.fused.is_some()
    }

    /// From whole windows `[rows, samples]` to `[rows, frames, mels]`.
    pub fn mels(&self, waveforms: &Tensor) -> Tensor {
        match &self.fused {
            _ if waveforms.device() == Device::Cpu => self.on_cpu(waveforms),
            Some(fused) => fused.compute(waveforms),
            None => self.by_libtorch(waveforms),
        }
    }

    fn on_cpu(&self, waveforms: &Tensor) -> Tensor {
        let (samples, frames, bands) =
            (self.features.samples(), self.features.frames(), self.features.n_mels);
        let mut mels =
            Tensor::empty([waveforms.size()[0], frames as i64, bands as i64], (Kind::Float, Device::Cpu));
        let (waveforms, features, idle) = (elements::<f32>(waveforms), &self.features, &self.idle);
        let idle = || idle.lock().expect("no thread panics while it holds the list");
        runtime::for_each_chunk(elements_mut(&mut mels), frames * bands, |row, mels| {
            let taken = idle().pop();
            let mut front_end = taken.unwrap_or_else(|| MelFrontEnd::new(features));
            front_end.compute(&waveforms[row * samples..][..samples], mels);
            idle().push(front_end);
        });
        mels
    }

    fn by_libtorch(&self, waveforms: &Tensor) -> Tensor {
        let (n_fft, hop) = (self.features.n_fft as i64, self.features.hop as i64);
        let frames = waveforms.reflection_pad1d([n_fft / 2; 2]).unfold(1, n_fft, hop) * &self.window;
        frames.fft_rfft(None, -1, "backward").abs().matmul(&self.filter_bank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gpu_front_end_agrees_with_the_cpu_one() {
        let features =
            Features { clip_seconds: 0.7, n_fft: 400, hop: 160, n_mels: 40, ..Features::default() };
        let front_end = FrontEnd::new(&features, Path::Plain, Device::Cpu);
        tch::manual_seed(1);
        let waveforms = Tensor::randn([3, features.samples() as i64], (Kind::Float, Device::Cpu));
        assert!(front_end.on_cpu(&waveforms).allclose(&front_end.by_libtorch(&waveforms), 1e-4, 1e-4, false));
    }

    #[test]
    fn silence_scales_to_zeros() {
        let silence = Tensor::zeros([1, 4, 3], (Kind::Float, Device::Cpu));
        assert!(scaled(&silence).equal(&silence));
    }
}
