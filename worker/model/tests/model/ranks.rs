//! Splitting the batch over ranks changes nothing but rounding. The ranks are threads, joined by the real backends.

use std::net::{Ipv4Addr, TcpListener};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use sedcoord_model::self_check::RandomExamples;
use sedcoord_model::training::{Losses, Schedule, State, Trainer};
use sedcoord_model::{Alone, Collective, Crnn, Path, Sizes};
use sedcoord_native::group::{Backend, Group, Rendezvous};
use tch::{Device, Kind, Tensor};

use crate::{device, distort, float32_paths, fused_sizes, small};

/// Runs `work` on each rank of a new group, on loopback.
fn on_ranks<T: Send>(backend: Backend, world: usize, work: impl Fn(Group) -> T + Sync) -> Vec<T> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let host = listener.local_addr().unwrap();
    let members =
        [Rendezvous::Host(listener)].into_iter().chain((1..world).map(|rank| Rendezvous::Guest(rank, host)));
    let run = &|rendezvous| {
        device();
        work(Group::join(backend, rendezvous, world, host.ip(), Duration::from_secs(120)))
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = members.map(|rendezvous| scope.spawn(move || run(rendezvous))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

/// The losses, gradients and running statistics after one step.
struct Stepped(Losses, Tensor, Tensor);

/// One step with dropout and every augmentation, on each path, with and without each fusion. Three ranks do not divide its batch.
fn steps(paths: &[Path], collective: &dyn Collective) -> Vec<Stepped> {
    let (device, mut settings) = (device(), small(&[6, 20], 10, [33, 12]));
    (settings.augment.mixup_probability, settings.augment.mixup_alpha, settings.train.warmup_epochs) =
        (1.0, 2.0, 0);
    (settings.train.batch, settings.augment.mixup_embeddings) = ([3, 2, 3], true);
    distort(&mut settings);
    let step = |path, sizes: Sizes| {
        let (network, random) = (Crnn::new(&settings, sizes), RandomExamples::new(&settings, sizes, 12));
        let examples = random.on(device);
        let mut trainer =
            Trainer::new(&network, &settings, path, State::start(&network, 0, device), &examples, collective);
        let losses = trainer.run(&[Schedule::new(&settings, 0, [4; 3]).epoch(0).next().unwrap()]);
        Stepped(
            losses,
            trainer.gradients().to(Device::Cpu).copy(),
            trainer.state().student.statistics.to(Device::Cpu).copy(),
        )
    };
    let networks = || fused_sizes().into_iter().chain([3.into()]);
    paths.iter().flat_map(|&path| networks().map(move |sizes| step(path, sizes))).collect()
}

/// `rounding` is the relative difference that the paths' type explains.
fn assert_ranks_agree(backend: Backend, worlds: &[usize], paths: &[Path], rounding: f64) {
    let alone = steps(paths, &Alone);
    for &world in worlds {
        let ranks = on_ranks(backend, world, |group| steps(paths, &group));
        for (case, Stepped(losses, gradients, statistics)) in alone.iter().enumerate() {
            let Stepped(split, split_gradients, split_statistics) = &ranks[0][case];
            let close = |split: f64, alone: f64, times: f64| (split / alone - 1.0).abs() < times * rounding;
            assert!(
                close(split.strong, losses.strong, 0.1) && close(split.weak, losses.weak, 0.1),
                "{split:?}, {losses:?}"
            );
            assert!(
                close(split.consistency_strong, losses.consistency_strong, 10.0),
                "{split:?}, {losses:?}"
            );
            let error = ((split_gradients - gradients).norm() / gradients.norm()).double_value(&[]);
            assert!(error < rounding, "case {case} on {world} ranks is off by {error}");
            assert!(split_statistics.allclose(statistics, rounding, 0.1 * rounding, false));
            // Ranks that differed by a bit would drift apart.
            assert!(
                ranks
                    .iter()
                    .all(|rank| rank[case].1.equal(split_gradients) && rank[case].2.equal(split_statistics))
            );
        }
    }
}

#[test]
fn two_or_three_gloo_ranks_take_the_step_that_one_takes() {
    assert_ranks_agree(Backend::Gloo, &[2, 3], &float32_paths(device()), 1e-5);
}

/// NCCL refuses two ranks on one GPU, and threads share theirs.
#[test]
fn the_bfloat16_path_does_so_through_each_backend() {
    let paths = [Path::Tuned(Kind::BFloat16)];
    assert_ranks_agree(Backend::Gloo, &[2], &paths, 1e-2);
    if device().is_cuda() {
        assert_ranks_agree(Backend::Nccl, &[1], &paths, 1e-2);
    }
}

#[test]
fn a_rank_that_is_gone_is_an_error_for_the_other() {
    let outcomes = on_ranks(Backend::Gloo, 2, |group| {
        let mut value = Tensor::from_slice(&[group.rank() as f32 + 1.0]);
        group.sum(&mut value);
        let sum = value.double_value(&[0]);
        (sum, group.rank() == 0 && catch_unwind(AssertUnwindSafe(|| group.sum(&mut value))).is_err())
    });
    assert_eq!(outcomes, [(3.0, true), (3.0, false)]);
}
