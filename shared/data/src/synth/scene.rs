//! One generated clip: events over a background of noise.

use std::ops::Range;

use fastrand::Rng;

use super::sounds::{SAMPLE_RATE, SOUNDS, between, noise};

/// Events are placed on whole milliseconds, so that a table with three decimals is exact.
const SAMPLES_PER_MS: usize = SAMPLE_RATE as usize / 1000;
const SHORTEST_MS: usize = 600;
const LONGEST_MS: usize = 3000;
/// Events of one class stay this far apart, which is more than the recipe's median filter bridges.
const GAP_MS: usize = 500;
/// A clip gets up to one event for each such stretch.
const MS_PER_EVENT: usize = 2500;
/// Events fade in and out over 10 ms, because a sudden edge would be a click.
const FADE_SAMPLES: f32 = 160.0;

pub(super) struct Scene {
    pub samples: Vec<f32>,
    /// Each event's class and samples, by onset.
    pub events: Vec<(usize, Range<usize>)>,
}

impl Scene {
    /// A clip that holds `leading_class` and perhaps others, or only background if there is none.
    pub fn new(seed: u64, samples: usize, classes: usize, leading_class: Option<usize>) -> Self {
        let mut random = Rng::with_seed(seed);
        let events =
            leading_class.map_or(Vec::new(), |class| place_events(&mut random, samples, classes, class));
        let mut mix = background(&mut random, samples);
        for (class, span) in &events {
            let gain = between(&mut random, 0.05, 0.15);
            let sound = SOUNDS[*class].render(&mut random, span.len());
            for (index, (sum, sample)) in mix[span.clone()].iter_mut().zip(sound).enumerate() {
                let fade = (index.min(span.len() - index) as f32 / FADE_SAMPLES).min(1.0);
                *sum += gain * fade * sample;
            }
        }
        Self { samples: mix, events }
    }
}

fn place_events(
    random: &mut Rng,
    samples: usize,
    classes: usize,
    leading_class: usize,
) -> Vec<(usize, Range<usize>)> {
    let clip_ms = samples / SAMPLES_PER_MS;
    let longest = (clip_ms * 2 / 3).clamp(SHORTEST_MS, LONGEST_MS);
    let most = clip_ms.div_ceil(MS_PER_EVENT);
    let mut events: Vec<(usize, Range<usize>)> = Vec::new();
    for attempt in 0..random.usize(most.div_ceil(2)..=most) {
        let class = if attempt == 0 { leading_class } else { random.usize(..classes) };
        let length = random.usize(SHORTEST_MS..=longest);
        let onset = random.usize(..=clip_ms - length);
        let is_clear = |(other, span): &(usize, Range<usize>)| {
            *other != class || span.end + GAP_MS <= onset || onset + length + GAP_MS <= span.start
        };
        if events.iter().all(is_clear) {
            events.push((class, onset..onset + length));
        }
    }
    events.sort_by_key(|(_, span)| span.start);
    events
        .into_iter()
        .map(|(class, span)| (class, span.start * SAMPLES_PER_MS..span.end * SAMPLES_PER_MS))
        .collect()
}

/// Noise whose level and tilt vary from clip to clip.
fn background(random: &mut Rng, samples: usize) -> Vec<f32> {
    let (level, tilt) = (between(random, 0.002, 0.005), between(random, 0.5, 0.9));
    let mut state = 0.0;
    let next = || {
        state = tilt * state + level * noise(random);
        state
    };
    std::iter::repeat_with(next).take(samples).collect()
}
