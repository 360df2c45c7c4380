//! The tuned paths against the plain one, forward and backward.

use sedcoord_model::self_check::{self, RandomExamples, Results, tolerance};
use sedcoord_model::training::{Schedule, State, Trainer};
use sedcoord_model::{Alone, Crnn, FrontEnd, Path, Sizes, scaled};
use sedcoord_native::cuda::Replay;
use sedcoord_native::random::Key;
use sedcoord_sweep::{Features, Mixup, Precision, Settings};
use tch::{Device, Kind, Tensor};

use crate::{device, distort, float32_paths, small};

pub fn assert_tuned_agrees(settings: &Settings, sizes: impl Into<Sizes> + Copy) {
    let device = device();
    let plain = Results::of(settings, sizes, Path::Plain, device);
    for path in float32_paths(device).into_iter().skip(1).chain([Path::Tuned(Kind::BFloat16)]) {
        let difference = Results::of(settings, sizes, path, device).difference_from(&plain);
        println!("{path}: {difference:?}");
        assert!(difference.relative <= tolerance(path), "{path}: {difference:?} with {:?}", settings.model);
    }
}

#[test]
fn the_recipe_passes_the_self_check() {
    let device = device();
    let difference =
        self_check::run(&Settings::default(), 10, Path::choose(Precision::Auto, device), device).unwrap();
    println!("{difference:?}");
}

#[test]
fn the_check_before_predicting_passes_sound_weights_and_not_a_path_that_gives_no_numbers() {
    let (settings, device) = (Settings::default(), device());
    let path = Path::choose(Precision::Auto, device);
    let mut weights = Crnn::new(&settings, 10).start(1, device);
    let difference = self_check::inference(&settings, 10, &weights, path).unwrap();
    println!("{difference:?}");
    weights.statistics *= f64::NAN;
    assert!(self_check::inference(&settings, 10, &weights, path).is_err());
}

#[test]
fn odd_sizes_agree() {
    let mut settings = small(&[5, 17, 40], 22, [53, 23]);
    settings.model.pooling = Some(vec![[2, 3], [3, 2], [1, 3]]);
    settings.model.dropout = 0.3;
    assert_tuned_agrees(&settings, 3);
}

#[test]
fn distorted_and_clipped_steps_agree() {
    let mut settings = small(&[16, 24], 12, [50, 16]);
    distort(&mut settings);
    (settings.train.clip_norm, settings.train.weight_decay) = (0.01, 0.1);
    assert_tuned_agrees(&settings, 3);
}

#[test]
fn a_recorded_prediction_follows_its_input() {
    let (device, settings) = (device(), small(&[16, 16], 16, [40, 16]));
    let (network, path) = (Crnn::new(&settings, 3), Path::choose(Precision::Auto, device));
    let (weights, mut replay) = (network.start(1, device), Replay::new(device.is_cuda()));
    let predict = |mels: &[Tensor]| network.predict(&weights, path, &scaled(&mels[0])).strong;
    for rows in [4, 4, 4, 1, 4, 2, 2, 2] {
        let mels = [Tensor::rand([rows, 40, 16], (Kind::Float, device))];
        assert!(replay.run(&mels, predict).allclose(&predict(&mels), 0.0, 1e-6, false));
    }
    assert_eq!(replay.is_recorded(), device.is_cuda());
}

#[test]
fn wide_layers_agree() {
    assert_tuned_agrees(&small(&[48, 160, 256], 192, [21, 8]), 10);
}

#[test]
fn layers_past_the_gpu_kernels_agree() {
    assert_tuned_agrees(&small(&[8, 264, 24], 7, [17, 8]), 2);
}

#[test]
fn a_batch_without_weak_or_unlabeled_rows_agrees() {
    let mut settings = small(&[16], 8, [40, 6]);
    (settings.train.batch, settings.augment.mixup, settings.model.dropout) = ([3, 0, 0], Mixup::Hard, 0.0);
    assert_tuned_agrees(&settings, 1);
}

#[test]
fn random_networks_agree() {
    for case in 0..6 {
        let draw = |name: &str, index: usize, range: usize| {
            Key(case).named(name).at(index as u64).0 as usize % range
        };
        let channels: Vec<usize> =
            (0..1 + draw("blocks", 0, 4)).map(|block| 4 + draw("channels", block, 60)).collect();
        let mut settings = small(
            &channels,
            4 + 2 * draw("hidden", 0, 20),
            [30 + draw("frames", 0, 40), 9 + draw("bands", 0, 40)],
        );
        settings.model.gru_layers = 1 + draw("layers", 0, 3);
        settings.model.dropout = draw("dropout", 0, 6) as f64 / 10.0;
        assert_tuned_agrees(&settings, 2 + draw("classes", 0, 9));
    }
}

#[test]
fn the_comparison_notices_other_masks() {
    let (device, mut settings) = (device(), small(&[16, 16], 16, [40, 16]));
    let plain = Results::of(&settings, 4, Path::Plain, device);
    settings.model.dropout = 0.45;
    let difference = Results::of(&settings, 4, Path::Plain, device).difference_from(&plain);
    assert!(difference.relative > tolerance(Path::Tuned(Kind::BFloat16)), "{difference:?}");
}

#[test]
fn the_plain_path_gives_a_cpus_results_on_this_device() {
    let settings = small(&[16, 32, 64], 32, [61, 32]);
    let [here, on_cpu] =
        [device(), Device::Cpu].map(|device| Results::of(&settings, 10, Path::Plain, device));
    let difference = here.difference_from(&on_cpu);
    assert!(difference.relative <= tolerance(Path::Plain), "{difference:?}");
}

#[test]
fn the_front_ends_agree() {
    let device = device();
    tch::manual_seed(3);
    for (n_fft, hop, n_mels) in
        [(2048, 256, 128), (1024, 333, 64), (256, 64, 200), (4096, 1024, 7), (400, 160, 40)]
    {
        let features = Features { clip_seconds: 0.73, n_fft, hop, n_mels, ..Features::default() };
        let waveforms = Tensor::randn([3, features.samples() as i64], (Kind::Float, Device::Cpu));
        let expected = FrontEnd::new(&features, Path::Plain, Device::Cpu).mels(&waveforms);
        for path in [Path::Plain, Path::choose(Precision::Auto, device)] {
            let front_end = FrontEnd::new(&features, path, device);
            assert_eq!(
                front_end.is_fused(),
                device.is_cuda() && path != Path::Plain && n_fft.is_power_of_two()
            );
            let mels = front_end.mels(&waveforms.to(device));
            assert!(mels.to(Device::Cpu).allclose(&expected, 1e-4, 1e-4, false), "{path} with {n_fft}");
        }
    }
}

#[test]
fn a_clip_scores_the_same_alone_as_in_a_batch() {
    let (device, settings) = (device(), small(&[12, 24], 16, [45, 20]));
    let (network, random) = (Crnn::new(&settings, 3), RandomExamples::new(&settings, 3, 7));
    let (weights, examples) = (network.start(1, device), random.on(device));
    let mels = examples.mels.select(&Tensor::arange(7, (Kind::Int64, examples.mels.index_device())));
    let path = Path::choose(Precision::Auto, device);
    let [batch, alone] = [mels.shallow_clone(), mels.narrow(0, 6, 1)]
        .map(|mels| network.predict(&weights, path, &scaled(&mels)));
    let limit = if path == Path::Tuned(Kind::BFloat16) { 2e-3 } else { 1e-6 };
    assert!(batch.strong.get(6).allclose(&alone.strong.get(0), 0.0, limit, false));
}

#[test]
fn a_diverging_job_shows_in_its_losses_without_a_crash() {
    let (device, mut settings) = (device(), small(&[8, 8], 8, [20, 8]));
    (settings.train.lr, settings.train.warmup_epochs, settings.train.steps_per_epoch) = (1e30, 0, Some(6));
    let (network, random) = (Crnn::new(&settings, 2), RandomExamples::new(&settings, 2, 9));
    let (examples, plans) =
        (random.on(device), Schedule::new(&settings, 0, [3; 3]).epoch(0).collect::<Vec<_>>());
    for path in [Path::Plain, Path::choose(Precision::Auto, device)] {
        let mut trainer =
            Trainer::new(&network, &settings, path, State::start(&network, 0, device), &examples, &Alone);
        assert!(trainer.run(&plans).consistency_strong.is_nan(), "{path}");
    }
}

#[test]
fn the_recipes_network_has_its_published_size() {
    let network = Crnn::new(&Settings::default(), 10);
    let weights = network.start(0, Device::Cpu);
    assert_eq!(
        network.named_parameters(&weights.parameters).map(|(_, tensor)| tensor.numel()).sum::<usize>(),
        1_112_420
    );
    // The recipe's README gives 930.9 million, counting the element-wise layers too.
    assert!((910_000_000..930_902_000).contains(&network.macs()), "{}", network.macs());
    for (name, bound) in [
        ("cnn.cnn.conv1.weight", 1.0 / 12.0),
        ("rnn.rnn.weight_ih_l1", 128f64.powf(-0.5)),
        ("dense.weight", 1.0 / 16.0),
    ] {
        let (_, tensor) = network.named(&weights).find(|(other, _)| *other == name).unwrap();
        let (largest, deviation) = (tensor.abs().max().double_value(&[]), tensor.std(true).double_value(&[]));
        assert!(largest <= bound && (deviation * 3f64.sqrt() / bound - 1.0).abs() < 0.03, "{name}");
    }
}
