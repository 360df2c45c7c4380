//! Splitting the batch over ranks changes nothing but rounding. The ranks here are threads.

use std::sync::{Barrier, Mutex};

use sedcoord_model::self_check::RandomExamples;
use sedcoord_model::training::{Losses, Schedule, State, Trainer};
use sedcoord_model::{Collective, Crnn, Path, Sizes};
use tch::{Device, Tensor};

use crate::{float32_paths, fused_sizes, small};

struct Thread<'a> {
    rank: usize,
    shares: &'a [Mutex<Tensor>],
    barrier: &'a Barrier,
}

impl Collective for Thread<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn world(&self) -> usize {
        self.shares.len()
    }

    fn sum(&self, tensor: &mut Tensor) {
        *self.shares[self.rank].lock().unwrap() = tensor.copy();
        self.barrier.wait();
        let _ = tensor.zero_();
        self.shares.iter().for_each(|share| *tensor += &*share.lock().unwrap());
        self.barrier.wait();
    }
}

/// Each rank's losses, gradients and running statistics after one step with dropout and mixup.
fn step(path: Path, sizes: Sizes, world: usize) -> Vec<(Losses, Tensor, Tensor)> {
    let mut settings = small(&[6, 20], 10, [33, 12]);
    (settings.augment.mixup_probability, settings.augment.mixup_alpha, settings.train.warmup_epochs) = (1.0, 2.0, 0);
    (settings.train.batch, settings.augment.mixup_embeddings) = ([3, 2, 3], true);
    let (shares, barrier) = ((0..world).map(|_| Mutex::new(Tensor::new())).collect::<Vec<_>>(), Barrier::new(world));
    let run = |rank| {
        let (network, random) = (Crnn::new(&settings, sizes), RandomExamples::new(&settings, sizes, 12));
        let (examples, collective) = (random.on(Device::Cpu), Thread { rank, shares: &shares, barrier: &barrier });
        let mut trainer = Trainer::new(&network, &settings, path, State::start(&network, 0, Device::Cpu), &examples, &collective);
        let losses = trainer.run(&[Schedule::new(&settings, 0, [4; 3]).epoch(0).next().unwrap()]);
        (losses, trainer.gradients().copy(), trainer.state().student.statistics.copy())
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = (0..world).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn two_or_three_ranks_take_the_step_that_one_takes() {
    let networks = || fused_sizes().into_iter().chain([3.into()]);
    for (path, sizes) in float32_paths(Device::Cpu).into_iter().flat_map(|path| networks().map(move |sizes| (path, sizes))) {
        let (losses, gradients, statistics) = step(path, sizes, 1).remove(0);
        for (split, split_gradients, split_statistics) in [2, 3].into_iter().flat_map(|world| step(path, sizes, world)) {
            assert!((split.strong - losses.strong).abs() < 1e-6 && (split.weak - losses.weak).abs() < 1e-6);
            assert!((split.consistency_strong / losses.consistency_strong - 1.0).abs() < 1e-4);
            assert!(((split_gradients - &gradients).norm() / gradients.norm()).double_value(&[]) < 1e-5, "{path}");
            assert!(split_statistics.allclose(&statistics, 1e-5, 1e-6, false), "{path}");
        }
    }
}
