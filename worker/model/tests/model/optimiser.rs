//! Gradient clipping and weight decay, against a step without them.

use sedcoord_model::self_check::RandomExamples;
use sedcoord_model::training::{Schedule, State, Trainer};
use sedcoord_model::{Alone, Crnn, Path};
use sedcoord_sweep::{Precision, Train};
use tch::Tensor;

use crate::{device, small};

fn first_step(change: impl FnOnce(&mut Train)) -> [Tensor; 3] {
    steps(1, Precision::F32, change)
}

/// The parameters before the steps, the last one's gradients, and the parameters after it.
fn steps(count: usize, precision: Precision, change: impl FnOnce(&mut Train)) -> [Tensor; 3] {
    let (device, mut settings) = (device(), small(&[8, 8], 8, [20, 8]));
    change(&mut settings.train);
    let (network, random) = (Crnn::new(&settings, 2), RandomExamples::new(&settings, 2, 9));
    let (examples, state) = (random.on(device), State::start(&network, 0, device));
    let (before, path) = (state.student.parameters.copy(), Path::choose(precision, device));
    let mut trainer = Trainer::new(&network, &settings, path, state, &examples, &Alone);
    trainer.run(&Vec::from_iter(Schedule::new(&settings, 0, [3; 3]).epoch(0).take(count)));
    [before, trainer.gradients().copy(), trainer.state().student.parameters.copy()]
}

#[test]
fn clipping_shortens_only_a_gradient_that_is_too_long() {
    let [_, free, _] = first_step(|_| ());
    let norm = free.norm().double_value(&[]);
    for (limit, factor) in [(0.25, 0.25), (2.0, 1.0)] {
        let [_, clipped, _] = first_step(|train| train.clip_norm = limit * norm);
        assert!(clipped.allclose(&(&free * factor), 1e-4, 1e-7, false));
    }
}

#[test]
fn weight_decay_compounds_over_steps_that_a_gpu_replays() {
    // At this rate Adam's own steps are a thousandth of the decay.
    let [before, _, after] = steps(6, Precision::Auto, |train| {
        (train.lr, train.weight_decay, train.warmup_epochs, train.steps_per_epoch) = (1e-5, 5e3, 0, Some(6));
    });
    assert!((after - before * 0.95f64.powi(6)).abs().max().double_value(&[]) < 1e-4);
}

#[test]
fn weight_decay_takes_its_share_beside_adams_step() {
    let [before, gradients, plain] = first_step(|train| train.lr = 0.01);
    let [_, _, decayed] = first_step(|train| (train.lr, train.weight_decay) = (0.01, 0.5));
    // Adam turns a gradient that is only rounding into a whole step, and a GPU's rounding varies.
    let error = (decayed - plain + before * 0.005).masked_select(&gradients.abs().gt(1e-5));
    assert!(error.abs().max().double_value(&[]) < 1e-6);
}
