//! The extractors against the reference data, their paths against one another, and the files that they load.
//!
//! `SEDCOORD_TEST_DEVICE=cuda` runs these on the GPU.

mod config;
mod files;
mod golden;
mod kernels;
mod networks;
mod pickles;
mod script;
mod weights;

use std::path::Path;

use sedcoord_extractors::{Error, Output, Request};
use sedcoord_native::runtime;
use sedcoord_sweep::{Extractor, ExtractorKind, Tap};
use tch::{Device, Kind, Tensor};

const ALL: [Output; 3] = [Output::Global, Output::Frames, Output::Timeline];

fn device() -> Device {
    runtime::configure(2);
    if std::env::var("SEDCOORD_TEST_DEVICE").is_ok_and(|device| device == "cuda") {
        Device::Cuda(0)
    } else {
        Device::Cpu
    }
}

fn request(kind: ExtractorKind, weights: &Path, tap: Tap, outputs: &[Output]) -> Result<Request, Error> {
    Request::new(&Extractor { kind, weights: weights.into(), sample_rate: None }, tap, outputs)
}

fn layer(layer: usize) -> Tap {
    Tap { layer: Some(layer), ..Tap::default() }
}

/// Uniform in ±1, and the same every time.
fn noise(shape: &[i64]) -> Tensor {
    weights::filled("input.noise", shape)
}

/// The L2 distance, as a part of the length of `expected`.
fn distance(actual: &Tensor, expected: &Tensor) -> f64 {
    assert_eq!(actual.size(), expected.size());
    let [actual, expected] = [actual, expected].map(|tensor| tensor.to(Device::Cpu).to_kind(Kind::Double));
    ((actual - &expected).norm() / expected.norm()).double_value(&[])
}

/// The most that the rounding of a model's path may move an embedding, as a [`distance`].
fn rounding(path: &str) -> f64 {
    match path.rsplit(' ').next() {
        Some("bf16") => 0.02,
        Some("i16") => 2e-3,
        _ => 2e-5,
    }
}

#[track_caller]
fn expect_refusal<T>(outcome: Result<T, Error>, words: &[&str]) {
    let Err(Error::Input(message)) = outcome else { panic!("it was not refused as bad input") };
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}
