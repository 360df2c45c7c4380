//! The windows of the recordings, as they pass from the decoders through the network.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};

use sedcoord_audio::{Error, Info, WindowAudio, Windower, Windowing};

/// A recording is any number of windows, in the order of time, and then an end.
pub enum Piece<T> {
    Window {
        /// The recording's index.
        clip: usize,
        /// Its first sample, at the features' rate.
        start: usize,
        content: T,
    },
    End {
        clip: usize,
        /// The recording's length, or what is wrong with its file.
        outcome: Result<Info, Error>,
    },
}

/// A window's samples at each rate that the models take.
pub type Waveforms = Vec<Vec<f32>>;

/// Decodes and resamples several files at once, on threads that run ahead of the network.
///
/// The threads take turns to give a piece, whichever is faster. So the batches are the same in every run.
pub struct Decoders {
    turns: VecDeque<Receiver<Piece<Waveforms>>>,
    batch_rows: usize,
}

impl Decoders {
    /// The threads end with the process if the network fails first.
    pub fn start(
        paths: &[PathBuf],
        windowing: Windowing,
        rates: &[u32],
        threads: usize,
        batch_rows: usize,
    ) -> Self {
        let spawn = |first: usize| {
            let (sender, pieces) = mpsc::sync_channel(batch_rows);
            let files = Vec::from_iter(paths.iter().cloned().enumerate().skip(first).step_by(threads));
            let rates = rates.to_vec();
            std::thread::spawn(move || {
                for (clip, path) in files {
                    let outcome = Windower::open(&path, windowing, &rates).and_then(|mut windower| {
                        while let Some(WindowAudio { start, waveforms }) = windower.next_window()? {
                            sender.send(Piece::Window { clip, start, content: waveforms }).ok();
                        }
                        Ok(windower.info())
                    });
                    sender.send(Piece::End { clip, outcome }).ok();
                }
            });
            pieces
        };
        Self { turns: (0..threads.min(paths.len())).map(spawn).collect(), batch_rows }
    }

    /// A batch of windows, whichever recordings they are of, with the ends between them.
    pub fn next_batch(&mut self) -> Option<Vec<Piece<Waveforms>>> {
        let mut batch = Vec::new();
        let mut rows = 0;
        while rows < self.batch_rows
            && let Some(pieces) = self.turns.pop_front()
        {
            if let Ok(piece) = pieces.recv() {
                rows += usize::from(matches!(piece, Piece::Window { .. }));
                batch.push(piece);
                self.turns.push_back(pieces);
            }
        }
        (!batch.is_empty()).then_some(batch)
    }
}
