//! The CRNN and its mean-teacher training step.
