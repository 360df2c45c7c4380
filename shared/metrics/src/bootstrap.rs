//! Resamples of the clips, and what the scores on them say about noise.

use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::roc::mean;
use crate::truth::{Sample, Truth};

/// The most resamples that can be drawn.
pub const MAX_BOOTSTRAP_SAMPLES: usize = 10_000;

/// Resamples of a ground truth's clips. Two systems scored on the same ones can be compared pair by pair.
#[derive(Debug, Clone)]
pub struct Bootstrap {
    pub(crate) samples: Vec<Sample>,
}

impl Bootstrap {
    /// Draws `count` samples with replacement, each as large as the set.
    pub fn draw(truth: &Truth, count: usize, seed: u64) -> Result<Self> {
        require((2..=MAX_BOOTSTRAP_SAMPLES).contains(&count), || {
            format!("the number of bootstrap samples must be from 2 to {MAX_BOOTSTRAP_SAMPLES}, not {count}")
        })?;
        let clips = truth.clips.len();
        require(clips > 1, || "the bootstrap resamples whole clips, so it needs at least two".into())?;
        let mut random = fastrand::Rng::with_seed(seed);
        Self::from_clips(
            truth,
            (0..count).map(|_| (0..clips).map(|_| random.u64(..clips as u64) as usize).collect()),
        )
    }

    /// Takes the samples as lists of clip indices, in which a clip may appear more than once.
    pub fn from_clips(truth: &Truth, samples: impl IntoIterator<Item = Vec<usize>>) -> Result<Self> {
        let weigh = |clips: Vec<usize>| {
            let mut weights = vec![0; truth.clips.len()];
            for clip in clips {
                require(clip < weights.len(), || format!("a sample has clip {clip}, of {}", weights.len()))?;
                weights[clip] += 1;
            }
            Ok(Sample::new(truth, weights))
        };
        Ok(Self { samples: samples.into_iter().map(weigh).collect::<Result<_>>()? })
    }
}

/// A 90% confidence interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// The mean over the samples.
    pub mean: f64,
    /// Their 5th percentile.
    pub p5: f64,
    /// Their 95th percentile.
    pub p95: f64,
}

impl Interval {
    /// Summarises a metric's value in each sample, if there is any.
    pub fn of(values: &[f64]) -> Option<Self> {
        let mean = mean(values.iter().copied())?;
        let mut sorted = values.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let percentile = |share: f64| {
            let position = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[position as usize], sorted[position.ceil() as usize]);
            below + (above - below) * position.fract()
        };
        Some(Self { mean, p5: percentile(0.05), p95: percentile(0.95) })
    }
}

/// How much one system gains over another.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// The gain on the whole set.
    pub value: f64,
    /// The gain over the samples.
    #[serde(flatten)]
    pub interval: Interval,
    /// The share of samples in which there is a gain.
    pub share_better: f64,
}

impl Difference {
    pub(crate) fn new(value: f64, gains: &[f64]) -> Option<Self> {
        let share_better = mean(gains.iter().map(|&gain| f64::from(u8::from(gain > 0.0))))?;
        Some(Self { value, interval: Interval::of(gains)?, share_better })
    }

    /// Whether the interval lies to one side of zero.
    pub fn is_clear(&self) -> bool {
        self.interval.p5 > 0.0 || self.interval.p95 < 0.0
    }
}
