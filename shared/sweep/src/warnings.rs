//! Settings that can run, but are unlikely to be what the user meant.

use crate::validate::MAX_N_FFT;
use crate::{Features, Settings, Train};

impl Settings {
    /// What the user should know of these settings, although it stops nothing.
    pub fn warnings(&self) -> Vec<String> {
        [long_warm_up(&self.train), empty_bands(&self.features)].into_iter().flatten().collect()
    }
}

fn long_warm_up(&Train { epochs, warmup_epochs, .. }: &Train) -> Option<String> {
    (epochs > 0 && warmup_epochs > epochs).then(|| {
        format!(
            "the warm-up of {warmup_epochs} epochs outlasts the training, so `train.lr` is never reached; set \
             `train.warmup_epochs` below `train.epochs`"
        )
    })
}

fn empty_bands(features: &Features) -> Option<String> {
    let empty = Some(features.empty_mel_bands()).filter(|&empty| empty > 0)?;
    let longer =
        std::iter::successors(Some((features.n_fft + 1).next_power_of_two()), |n_fft| Some(2 * n_fft));
    let enough = longer
        .take_while(|&n_fft| n_fft <= MAX_N_FFT.min(features.samples()))
        .find(|&n_fft| Features { n_fft, ..features.clone() }.empty_mel_bands() == 0);
    let raise = enough.map(|n_fft| format!("raise `features.n_fft` to {n_fft}, or ")).unwrap_or_default();
    Some(format!(
        "with `features.n_fft = {}`, no FFT bin reaches {empty} of the {} mel bands, which stay empty whatever the \
         sound; {raise}lower `features.n_mels`",
        features.n_fft, features.n_mels
    ))
}
