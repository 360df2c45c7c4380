//! Measures an architecture's inference energy, in windows that alternate with the baseline's.

use std::hint::black_box;
use std::time::{Duration, Instant};

use sedcoord_data::Manifest;
use sedcoord_metrics::PostProcess;
use sedcoord_model::{Crnn, Path};
use sedcoord_proto::{MeterResult, Phase};
use sedcoord_sweep::Settings;
use special::Beta;

use super::Context;
use crate::detector::{Detector, Waveforms};
use crate::embedder;
use crate::inference::Engine;
use crate::link::{self, Link};
use crate::scoring;

/// Clips in the sample, and in a batch.
const CLIPS: usize = 24;
/// An extractor can take a CPU seconds for each clip, and a CPU gains little from a larger batch.
const CLIPS_WITH_CPU_EXTRACTOR: usize = 4;
/// A round is a window of each system.
const FEWEST_ROUNDS: usize = 4;
/// A quick meter takes more rounds, until this time is used: a CPU's speed wanders from one second to the next.
const COMPARISON_TIME: Duration = Duration::from_secs(10);
/// A window lasts this many of the meter's ticks, so that one tick is under 2% of it.
const TICKS_PER_WINDOW: f64 = 51.0;
const SHORTEST_WINDOW: Duration = Duration::from_millis(200);
const RETAKES: usize = 2;

/// One network, from waveforms in the device's memory to events. Its cost does not depend on what it has learnt.
struct System {
    detector: Detector,
    sample: Waveforms,
    edges: Vec<f64>,
    classes: Vec<String>,
    median: PostProcess,
}

/// What one window measured.
#[derive(Clone, Copy)]
struct Reading {
    joules_per_clip: f64,
    disturbed: bool,
}

pub fn run(context: &Context) -> anyhow::Result<MeterResult> {
    let (settings, manifest) = (&context.settings, context.manifest()?);
    let path = Engine::new(settings, context.sizes(&manifest), context.device).path;
    let mut systems = vec![System::new(context, settings, &manifest, path)?];
    if !settings.is_baseline() {
        systems.push(System::new(context, &settings.baseline(), &manifest, path)?);
    }
    let extractor_macs = manifest.extractor.and_then(|extractor| extractor.macs).unwrap_or(0);
    let unmetered = MeterResult {
        macs_per_clip: systems[0].detector.network.macs() + extractor_macs,
        path: systems[0]
            .detector
            .extractor_path()
            .map_or(path.to_string(), |its| format!("{path}, extractor {its}")),
        ..MeterResult::default()
    };

    let mut progress = link::enter(Phase::Meter);
    let length = Duration::from_secs_f64(TICKS_PER_WINDOW * context.link.read_meter()?.tick_seconds)
        .max(SHORTEST_WINDOW);
    for system in &systems {
        // The first batch loads kernels, so the clocks warm up only after it.
        system.detect()?;
        system.repeat_for(length / 5)?;
    }
    // Launches cost more than a small network's kernels, so a graph on one side alone would be most of the ratio.
    if !systems.iter().all(|system| system.detector.is_recorded()) {
        systems.iter().for_each(|system| system.detector.forgo_graph());
    }
    let (start, mut readings) = (Instant::now(), vec![Vec::new(); systems.len()]);
    let least_time = if systems.len() > 1 { COMPARISON_TIME } else { Duration::ZERO };
    while readings[0].len() < FEWEST_ROUNDS || start.elapsed() < least_time {
        // In the order A B B A, a steady drift of the device's temperature falls on both alike.
        for which in (0..systems.len()).chain((0..systems.len()).rev()) {
            let Some(reading) = systems[which].measure(&context.link, length)? else { return Ok(unmetered) };
            readings[which].push(reading);
            let done = readings.iter().map(Vec::len).sum::<usize>();
            let in_time = (done as f64 * least_time.div_duration_f64(start.elapsed())) as usize;
            progress(done as u64, in_time.max(done).max(FEWEST_ROUNDS * systems.len()) as u64);
        }
    }
    Ok(MeterResult {
        macs_per_clip: unmetered.macs_per_clip,
        path: unmetered.path,
        ..summary(&readings[0], &readings[systems.len() - 1])
    })
}

fn summary(system: &[Reading], baseline: &[Reading]) -> MeterResult {
    let rounds = system.len() as f64;
    let mean =
        |readings: &[Reading]| readings.iter().map(|reading| reading.joules_per_clip).sum::<f64>() / rounds;
    let ratio = mean(baseline) / mean(system);
    let deviations = system
        .iter()
        .zip(baseline)
        .map(|(system, baseline)| baseline.joules_per_clip / system.joules_per_clip - ratio);
    let variance = deviations.map(|deviation| deviation * deviation).sum::<f64>() / (rounds - 1.0);
    MeterResult {
        joules_per_clip: Some(mean(system)),
        baseline_joules_per_clip: Some(mean(baseline)),
        ratio_uncertainty: Some(students_t_95(rounds - 1.0) * (variance / rounds).sqrt()),
        disturbed: system.iter().chain(baseline).any(|reading| reading.disturbed),
        ..MeterResult::default()
    }
}

/// How many standard errors a 95% interval reaches to each side.
fn students_t_95(freedom: f64) -> f64 {
    let (a, b) = (freedom / 2.0, 0.5);
    (freedom * (1.0 / 0.05.inv_inc_beta(a, b, a.ln_beta(b)) - 1.0)).sqrt()
}

impl System {
    fn new(
        context: &Context,
        settings: &Settings,
        manifest: &Manifest,
        path: Path,
    ) -> anyhow::Result<System> {
        let extractor = manifest.extractor.as_ref().filter(|_| settings.embedding.is_some());
        let network = Crnn::new(settings, embedder::sizes(settings, manifest.classes.len(), extractor));
        let (weights, embedder) =
            (network.start(0, context.device), extractor.map(|facts| context.embedder(facts)).transpose()?);
        let detector = Detector::new(&settings.features, network, weights, embedder, path);

        // The baseline gets the batch of the system that it is compared with.
        let clips = if manifest.extractor.is_some() && !context.device.is_cuda() {
            CLIPS_WITH_CPU_EXTRACTOR
        } else {
            CLIPS
        };
        let mut decoded = Vec::new();
        // A model that is only evaluated may have no validation set.
        let sets = [&manifest.validation].into_iter().chain(manifest.tests.values());
        for recording in sets.flat_map(|set| &set.recordings) {
            if decoded.iter().map(Waveforms::rows).sum::<usize>() < clips {
                decoded.push(detector.decode(recording)?);
            }
        }
        let decoded = Waveforms::joined(&decoded);
        Ok(System {
            sample: decoded.select((0..decoded.rows()).cycle().take(clips), context.device),
            detector,
            edges: settings.geometry().frame_edges(),
            classes: manifest.classes.clone(),
            // Jobs that differ only in post-processing share this measurement, so it is the recipe's.
            median: scoring::median(&Settings::default(), &manifest.classes),
        })
    }

    /// One batch. It returns with the device idle.
    fn detect(&self) -> anyhow::Result<()> {
        let strong = self.detector.scores(&self.sample)?;
        let clips = strong
            .chunks(strong.len() / self.sample.rows())
            .map(|clip| sedcoord_outputs::for_metrics(&self.edges, clip, self.classes.len()));
        for clip in self.median.apply(&self.classes, clips.collect::<Result<_, _>>()?)? {
            black_box(clip.decode(0.5));
        }
        Ok(())
    }

    /// Returns the clips done.
    fn repeat_for(&self, length: Duration) -> anyhow::Result<usize> {
        let (start, mut clips) = (Instant::now(), 0);
        while clips == 0 || start.elapsed() < length {
            self.detect()?;
            clips += self.sample.rows();
        }
        Ok(clips)
    }

    /// `None` if the meter gives no usable value.
    fn measure(&self, link: &Link, length: Duration) -> anyhow::Result<Option<Reading>> {
        let mut latest = None;
        for _ in 0..=RETAKES {
            let (before, clips, after) = (link.read_meter()?, self.repeat_for(length)?, link.read_meter()?);
            let joules = before
                .joules
                .zip(after.joules)
                .map(|(before, after)| after - before)
                .filter(|&joules| joules > 0.0);
            latest = joules
                .map(|joules| Reading { joules_per_clip: joules / clips as f64, disturbed: after.disturbed })
                .or(latest);
            if latest.is_some_and(|reading| !reading.disturbed) {
                break;
            }
        }
        Ok(latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(joules: [f64; 4]) -> [Reading; 4] {
        joules.map(|joules_per_clip| Reading { joules_per_clip, disturbed: false })
    }

    #[test]
    fn the_uncertainty_is_the_t_interval_of_the_rounds_ratios() {
        let result = summary(&readings([2.0; 4]), &readings([0.9, 1.1, 0.9, 1.1]));
        assert_eq!((result.joules_per_clip, result.baseline_joules_per_clip), (Some(2.0), Some(1.0)));
        // The ratios are 0.45 and 0.55 twice, whose sample deviation is 0.057735.
        assert!((result.ratio_uncertainty.unwrap() - 3.182446 * 0.057735 / 2.0).abs() < 1e-6);
        assert!((students_t_95(30.0) - 2.042272).abs() < 1e-6);
    }

    #[test]
    fn the_baseline_has_a_ratio_of_exactly_one() {
        let baseline = readings([0.31, 0.29, 0.37, 0.3]);
        let result = summary(&baseline, &baseline);
        assert_eq!(
            (result.joules_per_clip, result.ratio_uncertainty),
            (result.baseline_joules_per_clip, Some(0.0))
        );
    }
}
