//! Data sets: [`inspect`] checks the files that the settings name and freezes them in a [`Manifest`], whose
//! recordings give windows, targets and waveforms. A [`Checker`] reports every fault in them at once.
//! [`synth`] makes a data set from nothing.

mod audio_facts;
mod check;
mod classes;
mod discover;
mod error;
mod findings;
mod hold_out;
mod inspect;
mod layout;
mod listing;
mod manifest;
mod overlap;
mod private;
mod progress;
mod seen;
mod source;
mod sources;
mod synth;
mod timing;
mod weak_split;
mod windows;

pub use check::{Checker, Depth, Report, SetReport};
pub use discover::{DESED_CLASSES, discover, under_root};
pub use error::{Error, Result};
pub use inspect::inspect;
pub use listing::{audio_files, passed_over, recordings_in};
pub use manifest::{Digest, Event, ExtractorFacts, Manifest, Recording, Set, SoftTag};
pub use private::create_private_dir;
pub use progress::Progress;
pub use seen::SeenAudio;
pub use synth::{SynthOptions, synth};
pub use windows::{Window, WindowedSet};
