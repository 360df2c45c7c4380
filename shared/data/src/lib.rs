//! Data sets: their layout, manifests, targets and synthesis.
