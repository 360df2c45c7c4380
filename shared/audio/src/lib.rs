//! Decoding, resampling and mel features.
