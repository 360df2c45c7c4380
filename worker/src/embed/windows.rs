//! Cuts an audio file into windows while it is decoded, so that its length does not matter.

use std::path::Path;

use anyhow::ensure;
use sedcoord_audio::{Decoder, Info};

use crate::failure::BadInput;

/// The length of the clips that both networks were trained on.
pub const WINDOW_SECONDS: usize = 10;

pub struct Recording<'a> {
    path: &'a Path,
    info: Info,
}

fn bad_audio(error: sedcoord_audio::Error) -> BadInput {
    BadInput(error.to_string())
}

impl Recording<'_> {
    pub fn probe(path: &Path) -> Result<Recording<'_>, BadInput> {
        Ok(Recording { path, info: sedcoord_audio::probe(path).map_err(bad_audio)? })
    }

    fn window_len(&self) -> usize {
        WINDOW_SECONDS * self.info.sample_rate as usize
    }

    /// Each window's first sample. The last window ends with the file, so it may overlap the one before.
    pub fn starts(&self) -> impl ExactSizeIterator<Item = usize> + use<> {
        let (len, window) = (self.info.frames as usize, self.window_len());
        (0..sedcoord_data::window_count(len, window))
            .map(move |index| (index * window).min(len.saturating_sub(window)))
    }

    pub fn start_seconds(&self) -> impl Iterator<Item = f64> {
        self.starts().map(|start| start as f64 / f64::from(self.info.sample_rate))
    }

    pub fn is_long(&self) -> bool {
        self.starts().len() > 1
    }

    /// Gives `sink` every window at `sample_rate`. A short file is padded with zeros.
    pub fn for_each_window(
        &self,
        sample_rate: u32,
        mut sink: impl FnMut(Vec<f32>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut give = |samples: &[f32]| {
            let mut window = sedcoord_audio::resample(samples.to_vec(), self.info.sample_rate, sample_rate);
            window.resize(WINDOW_SECONDS * sample_rate as usize, 0.0);
            sink(window)
        };
        let (mut starts, window) = (self.starts().peekable(), self.window_len());
        // The samples from `held_from` on. Those before the latest window are dropped.
        let (mut held, mut held_from, mut outcome) = (Vec::new(), 0, Ok(()));
        let decoded = Decoder::open(self.path).map_err(bad_audio)?.for_each_block(|block| {
            if outcome.is_ok() && starts.peek().is_some() {
                held.extend_from_slice(block);
            }
            while outcome.is_ok()
                && let Some(start) = starts.next_if(|start| start + window <= held_from + held.len())
            {
                held.drain(..start - held_from);
                held_from = start;
                outcome = give(&held[..window]);
            }
        });
        outcome?;
        decoded.map_err(bad_audio)?;
        if starts.len() == 0 {
            return Ok(());
        }
        ensure!(
            !self.is_long(),
            BadInput(format!("{}: it is shorter than its header says", self.path.display()))
        );
        give(&held)
    }
}
