//! Data sets: [`inspect`] checks the files that the settings name and freezes them in a [`Manifest`], whose
//! recordings give windows, targets and waveforms. [`synth`] makes a data set from nothing.

mod audio_facts;
mod error;
mod inspect;
mod layout;
mod listing;
mod manifest;
mod overlap;
mod private;
mod progress;
mod source;
mod synth;
mod weak_split;
mod windows;

pub use error::{Error, Result};
pub use inspect::inspect;
pub use listing::audio_files;
pub use manifest::{Digest, Event, ExtractorFacts, Manifest, Recording, Set};
pub use private::create_private_dir;
pub use progress::Progress;
pub use synth::{SynthOptions, synth};
pub use windows::{FrameScores, Window};
