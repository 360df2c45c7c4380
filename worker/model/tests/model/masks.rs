//! Dropout's keep rate and independence, which the reference data cannot show.

use sedcoord_model::self_check::RandomExamples;
use sedcoord_model::training::{Schedule, State, Trainer};
use sedcoord_model::{Alone, Crnn, Path};
use sedcoord_native::dropout::Mask;
use sedcoord_sweep::{Mixup, Precision, Settings};
use tch::{Device, Tensor};

use crate::{device, small};

const ROWS: i64 = 4;
const ELEMENTS: i64 = 1 << 16;
const TEACHER: u64 = 1 << 32;

fn draw(step: usize, site: u64, rows: std::ops::Range<i64>, probability: f64, device: Device) -> Mask {
    let plan = Schedule::new(&Settings::default(), 42, [100; 3]).epoch(0).nth(step).unwrap();
    Mask::draw(&Tensor::from_slice(&[plan.key.0 as i64]).to(device), site, rows, ELEMENTS, probability)
}

fn bits(mask: &Mask) -> Vec<bool> {
    let words = Vec::<i64>::try_from(mask.bits.flatten(0, -1)).unwrap();
    words.iter().flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1)).collect()
}

/// Asserts that the share of true values is within five standard errors of `expected`.
#[track_caller]
fn assert_rate(values: impl ExactSizeIterator<Item = bool>, expected: f64) {
    let count = values.len() as f64;
    let rate = values.filter(|&value| value).count() as f64 / count;
    assert!(
        (rate - expected).abs() < 5.0 * (expected * (1.0 - expected) / count).sqrt(),
        "{rate} for {expected}"
    );
}

#[test]
fn the_keep_rate_is_the_settings_and_survivors_make_up_for_the_rest() {
    for probability in [0.01, 0.1, 0.2, 0.3, 0.5, 0.75, 0.95] {
        let mask = draw(0, 0, 0..ROWS, probability, device());
        assert_rate(bits(&mask).into_iter(), 1.0 - probability);
        assert!((mask.scale * (1.0 - probability) - 1.0).abs() < 2e-4);
    }
}

#[test]
fn networks_layers_steps_rows_and_neighbours_are_independent() {
    for probability in [0.5, 0.3] {
        let mask = |step, site, first| bits(&draw(step, site, first..first + ROWS, probability, device()));
        let base = mask(0, 0, 0);
        let shifted = [1, 16, 64].map(|distance| base[distance..].to_vec());
        for other in
            [mask(0, TEACHER, 0), mask(0, 1, 0), mask(1, 0, 0), mask(0, 0, 1)].into_iter().chain(shifted)
        {
            let agreement = probability * probability + (1.0 - probability) * (1.0 - probability);
            assert_rate(base.iter().zip(other).map(|(&a, b)| a == b), agreement);
        }
    }
}

#[test]
fn a_row_has_one_mask_on_any_rank_and_device() {
    let whole = draw(2, 5, 0..ROWS, 0.3, Device::Cpu);
    assert!(draw(2, 5, 1..3, 0.3, device()).bits.to(Device::Cpu).equal(&whole.bits.narrow(0, 1, 2)));
}

/// With equal weights and one batch, only the masks can separate student from teacher, or one step from the next.
#[test]
fn the_step_gives_each_network_and_each_step_other_masks() {
    let device = device();
    for path in [Path::Plain, Path::choose(Precision::Auto, device)] {
        let losses = |dropout| {
            let mut settings = small(&[8, 8], 8, [20, 8]);
            (settings.train.batch, settings.train.steps_per_epoch, settings.train.lr) =
                ([1, 1, 1], Some(3), 0.0);
            (settings.model.dropout, settings.augment.mixup) = (dropout, Mixup::Off);
            let (network, random) = (Crnn::new(&settings, 2), RandomExamples::new(&settings, 2, 3));
            let examples = random.on(device);
            let mut trainer =
                Trainer::new(&network, &settings, path, State::start(&network, 0, device), &examples, &Alone);
            Schedule::new(&settings, 0, [1; 3]).epoch(0).map(|plan| trainer.run(&[plan])).collect::<Vec<_>>()
        };
        let (without, with) = (losses(0.0), losses(0.5));
        assert!(without.iter().all(|losses| losses.consistency_strong < 1e-8), "{path}: {without:?}");
        assert!(with.iter().all(|losses| losses.consistency_strong > 1e-4), "{path}: {with:?}");
        assert!(
            (without[1].strong - without[2].strong).abs() < 1e-5
                && (with[1].strong - with[2].strong).abs() > 1e-4
        );
    }
}
