//! From audio files to a network's input, and from its output back to a recording's time.
//!
//! A [`Windower`] cuts a file into windows while it is decoded, a [`MelFrontEnd`] makes each window's features, and a
//! [`Stitcher`] joins the windows' scores.

mod decode;
mod fft;
mod mel;
mod resample;
mod stitch;
mod windows;

pub use decode::{Cause, Decoder, Error, Info, Skim, load, looks_like_audio, probe, skim};
pub use mel::MelFrontEnd;
pub use resample::{Resampler, resample, resampled_len};
pub use stitch::{StitchedFrames, Stitcher};
pub use windows::{WindowAudio, Windower, Windowing};
