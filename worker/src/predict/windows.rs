//! The windows of one recording after another, as they pass from the decoder through the network.

use std::path::Path;

use sedcoord_audio::{Error, Info, WindowAudio, Windower, Windowing};

/// A recording is any number of windows, in the order of time, and then an end.
pub enum Piece<T> {
    Window {
        /// Its first sample, at the features' rate.
        start: usize,
        content: T,
    },
    /// The recording's length, or what is wrong with its file.
    End(Result<Info, Error>),
}

/// Gives the pieces of the file at `path`. Each window comes at all of `rates`.
pub fn cut(path: &Path, windowing: Windowing, rates: &[u32], mut give: impl FnMut(Piece<Vec<Vec<f32>>>)) {
    let ending = Windower::open(path, windowing, rates).and_then(|mut windower| {
        while let Some(WindowAudio { start, waveforms }) = windower.next_window()? {
            give(Piece::Window { start, content: waveforms });
        }
        Ok(windower.info())
    });
    give(Piece::End(ending));
}
