//! Times the preparation of generated data of DESED's size: `prepare [DIVISOR]`.
//!
//! It needs 19 GB of temporary space, or that part of it which `DIVISOR` gives.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use sedcoord_audio::MelFrontEnd;
use sedcoord_cache::Mels;
use sedcoord_data::{SynthOptions, inspect, synth};
use sedcoord_sweep::Settings;

fn timed<T>(stage: &str, clips: usize, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    let seconds = start.elapsed().as_secs_f64();
    println!("{stage:<26}{seconds:>7.2} s{:>8.0} clips/s", clips as f64 / seconds);
    result
}

fn main() -> Result<(), Box<dyn Error>> {
    let divisor: usize = std::env::args().nth(1).map_or(Ok(1), |divisor| divisor.parse())?;
    let folder = tempfile::tempdir()?;
    let [strong, weak, unlabeled, validation, test] =
        [10_000, 1578, 14_412, 2500, 1168].map(|clips: usize| clips.div_ceil(divisor.max(1)));
    let options = SynthOptions { strong, weak, unlabeled, validation, test, ..SynthOptions::default() };
    let (data, cache, threads) =
        (folder.path().join("data"), folder.path().join("cache"), rayon::current_num_threads());
    let clips = strong + weak + unlabeled + validation + test;
    println!("{clips} clips, {threads} threads");
    timed("synth", clips, || synth(&data, &options, |_, _| ()))?;

    let mut settings = Settings::default();
    settings.data.root = Some(data);
    let features = &settings.features;
    for pass in ["first", "again"] {
        let manifest = timed(&format!("inspect, {pass}"), clips, || inspect(&settings, &cache, |_, _| ()))?;
        let mut sets = manifest.training_sets().into_iter().chain(manifest.tests.values());
        let open = |set: &sedcoord_data::Set| {
            Mels::open(&cache, set.for_training(features), features, threads, |_, _| ()).map(drop)
        };
        timed(&format!("features, {pass}"), clips, || sets.try_for_each(open))?;
    }

    let mut front_end = MelFrontEnd::new(features);
    let waveform = Vec::from_iter((0..features.samples()).map(|index| (index as f32).sin()));
    let mut mels = vec![0.0; front_end.output_len()];
    timed("front end, one thread", 1000, || {
        (0..1000).for_each(|_| front_end.compute(&waveform, black_box(&mut mels)))
    });
    Ok(())
}
