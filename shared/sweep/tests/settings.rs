//! What follows from settings: sizes, epochs and the identity of tasks.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedcoord_sweep::{Precision, Settings, TaskKind, Train};

fn changed(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    settings.data.root = Some("/desed".into());
    change(&mut settings);
    settings.validate().unwrap();
    settings
}

#[test]
fn the_defaults_have_the_recipes_shape() {
    let recipe = Settings::default();
    assert_eq!(recipe.pooling(), [[2, 2], [2, 2], [1, 2], [1, 2], [1, 2], [1, 2], [1, 2]]);
    let geometry = recipe.geometry();
    assert_eq!((geometry.samples, geometry.input_frames, geometry.output_frames), (160_000, 626, 156));
    assert_eq!(geometry.frame_edges(), Vec::from_iter((0..=156).map(|frame| f64::from(4 * frame) / 62.5)));
}

#[test]
fn an_epoch_ends_with_the_first_pool_in_the_batch() {
    let recipe = Train::default();
    assert_eq!(recipe.epoch_steps([10_000, 1420, 14_412]), 118);
    assert_eq!(recipe.epoch_steps([5, 5, 5]), 1);
    assert_eq!(Train { batch: [10, 0, 0], ..Train::default() }.epoch_steps([95, 0, 0]), 9);
    assert_eq!(Train { steps_per_epoch: Some(7), ..recipe }.epoch_steps([5, 5, 5]), 7);
}

#[test]
fn a_change_reaches_only_the_tasks_that_read_it() {
    use TaskKind::{Evaluate, Inspect, Meter, Train};
    let reached = |change: fn(&mut Settings)| {
        let (before, after) = (changed(|_| ()), changed(change));
        Vec::from_iter(
            [Inspect, Train, Evaluate, Meter]
                .into_iter()
                .filter(|&kind| before.reads(kind) != after.reads(kind)),
        )
    };
    assert_eq!(reached(|settings| settings.data.root = Some("/moved".into())), [Inspect]);
    assert_eq!(reached(|settings| settings.model.pooling = Some(settings.pooling())), []);
    assert_eq!(reached(|settings| settings.train.lr = 0.1), [Train]);
    assert_eq!(reached(|settings| settings.train.batch[2] = 0), [Inspect, Train]);
    assert_eq!(reached(|settings| settings.model.dropout = 0.1), [Train, Evaluate]);
    assert_eq!(reached(|settings| settings.model.gru_hidden = 8), [Train, Evaluate, Meter]);
    assert_eq!(reached(|settings| settings.features.clip_seconds = 4.0), [Inspect, Train, Evaluate, Meter]);
}

#[test]
fn the_baseline_keeps_the_clip_length_and_precision_alone() {
    let expected = changed(|settings| {
        (settings.features.clip_seconds, settings.train.precision) = (2.0, Precision::F32)
    });
    let mut small = expected.clone();
    (small.features.n_mels, small.model.channels) = (32, vec![4, 8]);
    assert_eq!(small.baseline(), expected);
    assert!(expected.is_baseline() && !small.is_baseline());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_blocks_pool_any_bands_down_to_one(blocks in 1..=32usize, bands in 1..=1024usize) {
        let settings = changed(|settings| (settings.model.channels, settings.features.n_mels) = (vec![4; blocks], bands));
        prop_assert_eq!(settings.pooling().iter().fold(bands, |left, [_, mel]| left / mel), 1);
    }
}
