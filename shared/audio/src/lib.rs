//! From audio files to mel magnitudes: [`load`] a recording, then give its windows to a [`MelFrontEnd`].

mod decode;
mod fft;
mod mel;
mod resample;

pub use decode::{Cause, Decoder, EXTENSIONS, Error, Info, Skim, load, probe, skim};
pub use mel::MelFrontEnd;
pub use resample::{Resampler, resample, resampled_len};
