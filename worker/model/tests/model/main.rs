//! The network and its step against the reference data, and the paths, ranks and devices against one another.
//!
//! `SEDCOORD_TEST_DEVICE=cuda` runs these on the GPU, with `--test-threads 1` since they record graphs.

mod fusions;
mod golden;
mod masks;
mod optimiser;
mod paths;
mod ranks;

use sedcoord_model::{EmbeddingShape, Path, Sizes};
use sedcoord_native::runtime;
use sedcoord_sweep::{Fusion, Settings};
use tch::{Device, Kind};

fn device() -> Device {
    runtime::configure(2);
    if std::env::var("SEDCOORD_TEST_DEVICE").is_ok_and(|device| device == "cuda") {
        Device::Cuda(0)
    } else {
        Device::Cpu
    }
}

/// The paths whose results are exact to float32 rounding.
fn float32_paths(device: Device) -> Vec<Path> {
    if device.is_cuda() { vec![Path::Plain] } else { vec![Path::Plain, Path::Tuned(Kind::Float)] }
}

/// A network of the given channels on `frames` × `bands` features.
fn small(channels: &[usize], gru_hidden: usize, [frames, bands]: [usize; 2]) -> Settings {
    let mut settings = Settings::default();
    settings.features.clip_seconds = (frames - 1) as f64 * 256.0 / 16_000.0;
    settings.features.n_mels = bands;
    (settings.model.channels, settings.model.gru_hidden) = (channels.to_vec(), gru_hidden);
    settings.train.batch = [2, 2, 3];
    settings
}

/// Three classes and a small embedding, with each fusion.
fn fused_sizes() -> [Sizes; 4] {
    [(Fusion::Global, 1), (Fusion::Frame, 9), (Fusion::Pool1d, 9), (Fusion::Interpolate, 9)].map(
        |(fusion, steps)| Sizes { classes: 3, embedding: Some(EmbeddingShape { fusion, width: 21, steps }) },
    )
}

/// Turns on every augmentation that follows mixup.
fn distort(settings: &mut Settings) {
    let augment = &mut settings.augment;
    (augment.frame_shift_seconds, augment.filter_db, augment.time_mask_seconds) = (0.2, 6.0, 0.1);
    (augment.frequency_mask_bands, augment.masks) = (3, 2);
}
