//! PSDS, F1 scores and post-processing.
