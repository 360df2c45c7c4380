//! Judges detections clip by clip: the first stage of every metric.

pub(crate) mod changes;
pub(crate) mod collar;
pub(crate) mod intersection;
pub(crate) mod operating_points;
pub(crate) mod segment;

/// Whose arithmetic to follow. The reference packages differ on exact ties and past the end of a clip, and
/// published numbers come from one or the other according to the form of the system's output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Convention {
    /// psds_eval and sed_eval, which score lists of events and compare times unrounded.
    Events,
    /// sed_scores_eval, which scores frames and rounds times to the microsecond.
    Frames,
}
