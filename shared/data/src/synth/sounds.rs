//! The classes of generated sound.
//!
//! A CRNN pools the mel axis away, so it sees a pattern far better than it sees where the pattern lies. Each
//! class therefore has a texture of its own as well as a pitch, and changes slowly enough to survive a frame
//! of 128 ms. Only plain arithmetic is used, so a seed gives the same bytes on every machine.

use fastrand::Rng;

pub(super) const SAMPLE_RATE: u32 = 16_000;

pub(super) struct Sound {
    pub name: &'static str,
    /// Each event strays from this by up to 8%.
    hertz: f32,
    timbre: Timbre,
    motion: Motion,
}

enum Timbre {
    /// This many harmonics of equal level.
    Harmonics(u8),
    /// Noise around the pitch, over this share of it.
    Noise(f32),
}

/// A change that repeats `rate` times a second.
enum Motion {
    Steady,
    Pulse {
        rate: f32,
        duty: f32,
    },
    /// The pitch slides from one multiple of itself to another, and jumps back.
    Slide {
        rate: f32,
        from: f32,
        to: f32,
    },
    Waver {
        rate: f32,
        depth: f32,
    },
}

/// In an order that keeps any first few far apart.
pub(super) const SOUNDS: [Sound; 10] = {
    use Motion::{Pulse, Slide, Steady, Waver};
    use Timbre::{Harmonics, Noise};
    const fn sound(name: &'static str, hertz: f32, timbre: Timbre, motion: Motion) -> Sound {
        Sound { name, hertz, timbre, motion }
    }
    [
        sound("Horn", 260.0, Harmonics(6), Steady),
        sound("Hiss", 5500.0, Noise(0.35), Steady),
        sound("Chirp", 1500.0, Harmonics(1), Slide { rate: 4.0, from: 0.7, to: 1.6 }),
        sound("Knock", 1200.0, Noise(1.5), Pulse { rate: 5.0, duty: 0.08 }),
        sound("Whistle", 3000.0, Harmonics(1), Steady),
        sound("Rumble", 150.0, Noise(0.8), Steady),
        sound("Beep", 950.0, Harmonics(2), Pulse { rate: 4.0, duty: 0.4 }),
        sound("Siren", 600.0, Harmonics(3), Waver { rate: 3.0, depth: 0.15 }),
        sound("Zap", 4000.0, Harmonics(1), Slide { rate: 3.0, from: 1.6, to: 0.6 }),
        sound("Buzz", 95.0, Harmonics(24), Steady),
    ]
};

impl Sound {
    /// One event, of about unit amplitude.
    pub fn render(&self, random: &mut Rng, samples: usize) -> Vec<f32> {
        let turns_per_sample = self.hertz * between(random, 0.92, 1.08) / SAMPLE_RATE as f32;
        let motion = (0..samples).map(|index| self.motion.at(index as f32 / SAMPLE_RATE as f32));
        match self.timbre {
            Timbre::Harmonics(count) => {
                let mut phase = 0.0;
                let advance = |(pitch, level): (f32, f32)| {
                    phase += pitch * turns_per_sample;
                    phase -= f32::from(phase >= 1.0);
                    (phase, level)
                };
                let (phases, levels): (Vec<f32>, Vec<f32>) = motion.map(advance).unzip();
                let mut sound = vec![0.0; samples];
                for harmonic in 1..=count {
                    // Harmonics that start together would add up to spikes.
                    let (offset, gain) = (random.f32(), f32::from(count).sqrt().recip());
                    for ((sum, phase), level) in sound.iter_mut().zip(&phases).zip(&levels) {
                        *sum += gain * level * sine(f32::from(harmonic) * phase + offset);
                    }
                }
                sound
            }
            Timbre::Noise(width) => {
                // A two-pole resonator, with a gain that makes up for its narrowness.
                let radius = 1.0 / (1.0 + std::f32::consts::PI * width * turns_per_sample);
                let feedback = 2.0 * radius * sine(turns_per_sample + 0.25);
                let gain = 2.0 * (1.0 - radius).sqrt() * sine(turns_per_sample);
                let mut past = [0.0; 2];
                let next = |(_, level): (f32, f32)| {
                    past = [gain * noise(random) - radius * radius * past[1] + feedback * past[0], past[0]];
                    level * past[0]
                };
                motion.map(next).collect()
            }
        }
    }
}

impl Motion {
    /// The factors on pitch and level.
    fn at(&self, seconds: f32) -> (f32, f32) {
        match *self {
            Self::Steady => (1.0, 1.0),
            Self::Pulse { rate, duty } => {
                let place = fraction(seconds * rate);
                (1.0, (50.0 * place.min(duty - place)).clamp(0.0, 1.0) * 0.7 / duty.sqrt())
            }
            Self::Slide { rate, from, to } => (from + (to - from) * fraction(seconds * rate), 1.0),
            Self::Waver { rate, depth } => (1.0 + depth * sine(seconds * rate), 1.0),
        }
    }
}

pub(super) fn between(random: &mut Rng, low: f32, high: f32) -> f32 {
    low + (high - low) * random.f32()
}

pub(super) fn noise(random: &mut Rng) -> f32 {
    random.i32(..) as f32 / i32::MAX as f32
}

/// For a number from 0 to 2²². Adding and removing 2²³ rounds it, in a way that vectorises everywhere.
fn fraction(number: f32) -> f32 {
    const ROUNDER: f32 = (1 << 23) as f32;
    let rest = number - ((number + ROUNDER) - ROUNDER);
    if rest < 0.0 { rest + 1.0 } else { rest }
}

/// sin(2π · turns) to within 0.002, from two parabolas.
fn sine(turns: f32) -> f32 {
    let centred = 0.5 - fraction(turns);
    let parabola = 8.0 * centred - 16.0 * centred * centred.abs();
    parabola + 0.225 * parabola * (parabola.abs() - 1.0)
}
