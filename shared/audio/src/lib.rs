//! From audio files to mel magnitudes: [`load`] a recording, then give its windows to a [`MelFrontEnd`].

mod decode;
mod fft;
mod mel;
mod resample;

pub use decode::{Cause, Decoder, EXTENSIONS, Error, Info, load, probe};
pub use mel::MelFrontEnd;
pub use resample::{resample, resampled_len};
