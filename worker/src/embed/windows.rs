//! The windows of an audio file, which are counted before it is decoded so that the output can be laid out.

use std::path::Path;

use anyhow::ensure;
use sedcoord_audio::{Info, Windower, Windowing};

use crate::failure::BadInput;

/// The length of the clips that both networks were trained on.
pub const WINDOW_SECONDS: usize = 10;

/// A header may be this far out without any effect on the windows that matters.
const LENGTH_TOLERANCE_SECONDS: f64 = 0.1;

pub struct Recording<'a> {
    path: &'a Path,
    info: Info,
    windowing: Windowing,
}

fn bad_audio(error: sedcoord_audio::Error) -> BadInput {
    BadInput(error.to_string())
}

impl Recording<'_> {
    /// Its windows will be at `sample_rate`.
    pub fn probe(path: &Path, sample_rate: u32) -> Result<Recording<'_>, BadInput> {
        let windowing = Windowing::consecutive(sample_rate, WINDOW_SECONDS as f64);
        Ok(Recording { path, info: sedcoord_audio::probe(path).map_err(bad_audio)?, windowing })
    }

    /// Each window's first sample. The last window ends with the file, so it may overlap the one before.
    pub fn starts(&self) -> impl ExactSizeIterator<Item = usize> + use<> {
        self.windowing.starts(self.info)
    }

    pub fn start_seconds(&self) -> impl Iterator<Item = f64> {
        self.starts().map(|start| start as f64 / f64::from(self.windowing.sample_rate()))
    }

    pub fn is_long(&self) -> bool {
        self.starts().len() > 1
    }

    /// Gives `sink` every window. A short file is padded with zeros.
    pub fn for_each_window(&self, mut sink: impl FnMut(&[f32]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let windower = Windower::open(self.path, self.windowing, &[self.windowing.sample_rate()]);
        let mut windower = windower.map_err(bad_audio)?.planned_for(self.info);
        while let Some(window) = windower.next_window().map_err(bad_audio)? {
            sink(&window.waveforms[0])?;
        }
        ensure!(
            (windower.info().seconds() - self.info.seconds()).abs() <= LENGTH_TOLERANCE_SECONDS,
            BadInput(format!("{}: its length is not the one that its header gave", self.path.display()))
        );
        Ok(())
    }
}
