//! The median filter of the DCASE recipes, which is SciPy's.

use crate::error::{Result, require};
use crate::frames::{NEVER, Track, higher, lower};

/// The widest median filter, in frames.
pub const MAX_MEDIAN_WIDTH: usize = 999;

pub(super) fn validate(width: usize) -> Result<()> {
    require((1..=MAX_MEDIAN_WIDTH).contains(&width), || {
        format!("a median filter's width must be from 1 to {MAX_MEDIAN_WIDTH} frames, not {width}")
    })
}

/// Filters with the ends mirrored (`c b a | a b c`). An even width takes the upper of the two middle values.
pub(super) fn filter(track: &Track, width: usize) -> Track {
    if width == 1 || track.scores.is_empty() {
        return track.clone();
    }
    let padded = mirrored(&track.scores, width / 2, width - width / 2);
    let mut sorted = padded[..width].to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted.push(f64::INFINITY);
    let medians = padded.iter().zip(&padded[width..]).map(|(&leaving, &entering)| {
        let median = sorted[width / 2];
        replace(&mut sorted, leaving, entering);
        median
    });
    Track::new(track.edges.clone(), medians.collect())
}

fn mirrored(scores: &[f64], before: usize, after: usize) -> Vec<f64> {
    let mut padded = Vec::with_capacity(before + scores.len() + after);
    padded.extend(scores.iter().chain(scores.iter().rev()).cycle().take(before));
    padded.reverse();
    padded.extend(scores);
    padded.extend(scores.iter().rev().chain(scores).cycle().take(after));
    padded
}

/// Swaps one value for another in a sorted window that ends with an infinity. Scores are too noisy for branches
/// to be predicted, so this has none.
fn replace(sorted: &mut [f64], leaving: f64, entering: f64) {
    let mut kept_before = NEVER;
    for place in 0..sorted.len() - 1 {
        let kept = sorted[place + usize::from(sorted[place] >= leaving)];
        sorted[place] = higher(kept_before, lower(kept, entering));
        kept_before = kept;
    }
}
