//! Measures an architecture's inference energy, in windows that alternate with the baseline's.

mod rounds;

use std::hint::black_box;
use std::time::{Duration, Instant};

use rounds::{Rounds, STRETCHES};
use sedcoord_data::Manifest;
use sedcoord_metrics::PostProcess;
use sedcoord_model::{Crnn, Path};
use sedcoord_proto::{MeterResult, Phase};
use sedcoord_sweep::Settings;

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
/// A batch of longer clips than this has fewer, and so no more audio. It would otherwise need more memory than training.
const USUAL_CLIP_SECONDS: f64 = 10.0;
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
enum Reading {
    JoulesPerClip(f64),
    Disturbed,
    Missing,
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
    let wanted = Duration::from_secs_f64(if systems.len() > 1 { settings.meter.seconds } else { 0.0 });
    // It does not end early on a narrow interval, since a calm spell looks surer than it is.
    while readings[0].len() < STRETCHES || start.elapsed() < wanted {
        // In the order A B B A, a steady drift of the device's temperature falls on both alike.
        for which in (0..systems.len()).chain((0..systems.len()).rev()) {
            match systems[which].measure(&context.link, length)? {
                Reading::JoulesPerClip(joules) => readings[which].push(joules),
                Reading::Disturbed => return Ok(MeterResult { disturbed: true, ..unmetered }),
                Reading::Missing => return Ok(unmetered),
            }
            let done = readings.iter().map(Vec::len).sum::<usize>();
            let in_time = (done as f64 * wanted.div_duration_f64(start.elapsed())) as usize;
            progress(done as u64, in_time.max(done).max(STRETCHES * systems.len()) as u64);
        }
    }
    let rounds = Rounds { system: &readings[0], baseline: readings.get(1).map(Vec::as_slice) };
    Ok(MeterResult { macs_per_clip: unmetered.macs_per_clip, path: unmetered.path, ..rounds.summary() })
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
        let has_cpu_extractor = manifest.extractor.is_some() && !context.device.is_cuda();
        let most = if has_cpu_extractor { CLIPS_WITH_CPU_EXTRACTOR } else { CLIPS };
        let clips =
            ((most as f64 * USUAL_CLIP_SECONDS / settings.features.clip_seconds) as usize).clamp(1, most);
        let mut decoded = Vec::new();
        // A model that is only evaluated may have no validation set.
        let sets = [&manifest.validation].into_iter().chain(manifest.tests.values());
        for recording in sets.flat_map(|set| &set.recordings) {
            let lacking = clips - decoded.iter().map(Waveforms::rows).sum::<usize>();
            if lacking > 0 {
                decoded.push(detector.decode(recording, lacking)?);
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

    fn measure(&self, link: &Link, length: Duration) -> anyhow::Result<Reading> {
        let mut failure = Reading::Missing;
        for _ in 0..=RETAKES {
            let (before, clips, after) = (link.read_meter()?, self.repeat_for(length)?, link.read_meter()?);
            match before.joules.zip(after.joules).map(|(before, after)| after - before) {
                _ if after.disturbed => failure = Reading::Disturbed,
                Some(joules) if joules > 0.0 => return Ok(Reading::JoulesPerClip(joules / clips as f64)),
                _ => {}
            }
        }
        Ok(failure)
    }
}
