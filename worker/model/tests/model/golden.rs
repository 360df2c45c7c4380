//! Parity with the reference implementation, within the tolerances that come with its data.

use std::collections::HashMap;
use std::path::PathBuf;

use sedcoord_model::training::{Examples, Mix, Plan, Schedule, State, Trainer};
use sedcoord_model::{
    Alone, Crnn, EmbeddingShape, FrontEnd, Input, Prediction, Rows, Sizes, Weights, aligned, scaled,
};
use sedcoord_native::elements;
use sedcoord_native::random::Key;
use sedcoord_sweep::{Fusion, Settings};
use tch::{Device, Kind, Tensor};

use crate::{device, float32_paths};

fn folder() -> PathBuf {
    let beside_checkout = || concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared").into();
    std::env::var_os("SEDCOORD_TEST_SHARED").map_or_else(beside_checkout, PathBuf::from).join("golden/model")
}

struct Golden(HashMap<String, Tensor>);

impl Golden {
    fn load(name: &str) -> Golden {
        Golden(
            Tensor::read_safetensors(folder().join(format!("{name}.safetensors")))
                .unwrap()
                .into_iter()
                .collect(),
        )
    }

    fn number(&self, name: &str, index: usize) -> f64 {
        self.0[name].double_value(&[index as i64])
    }

    #[track_caller]
    fn expect(&self, name: &str, actual: &Tensor, absolute: f64, relative: f64) {
        let (actual, expected) = (actual.to(Device::Cpu), &self.0[name]);
        assert_eq!(actual.numel(), expected.numel(), "{name}");
        let error = (actual - expected).abs();
        let excess = (&error - expected.abs() * relative).max().double_value(&[]);
        assert!(excess <= absolute, "{name} is off by {}", error.max().double_value(&[]));
    }

    #[track_caller]
    fn expect_prediction(&self, case: &str, prediction: &Prediction, tolerance: f64) {
        self.expect(&format!("{case}.strong"), &prediction.strong.transpose(1, 2), tolerance, 0.0);
        self.expect(&format!("{case}.weak"), &prediction.weak, tolerance, 0.0);
    }
}

/// The weights that the reference data was made with.
fn filled(network: &Crnn, salt: &str, device: Device) -> Weights {
    let weights = network.start(0, device);
    for (name, mut tensor) in network.named(&weights) {
        let unit = (3.0 * tensor.size()[0] as f64 / tensor.numel() as f64).sqrt();
        let (centre, scale) = match tensor.dim() {
            1 if name.ends_with("running_var") => (1.0, 0.5),
            1 if name.ends_with(".weight") => (1.0, 0.2),
            1 => (0.0, 0.1),
            _ if name.starts_with("cnn.cnn.conv") || name.starts_with("dense") => (0.0, 2.0 * unit),
            _ => (0.0, unit),
        };
        tensor.copy_(&by_rule(&format!("{salt}:{name}"), &tensor.size(), centre, scale));
    }
    weights
}

fn by_rule(salted_name: &str, size: &[i64], centre: f64, scale: f64) -> Tensor {
    let key = Key::of_text(salted_name);
    let value = |index| (centre + scale * ((key.at(index).0 >> 40) as f64 / f64::from(1 << 23) - 1.0)) as f32;
    let values: Vec<f32> = (0..size.iter().product::<i64>() as u64).map(value).collect();
    Tensor::from_slice(&values).view(size)
}

/// The reference's embeddings of `rows` clips, as the network reads them.
fn embeddings(EmbeddingShape { fusion, width, steps }: EmbeddingShape, rows: i64, device: Device) -> Tensor {
    let size = [rows, width as i64, steps as i64];
    let size = if fusion == Fusion::Global { &size[..2] } else { &size };
    aligned(&by_rule("golden:input.embedding", size, 0.0, 1.0).to(device), fusion, 156)
}

fn named(network: &Crnn, weights: &Weights, wanted: &str) -> Tensor {
    network.named(weights).find(|(name, _)| *name == wanted).unwrap().1
}

/// Of the eight clips, computed on `device`.
fn mels(device: Device) -> Tensor {
    let features = Settings::default().features;
    let clip = |index| {
        let mut samples =
            sedcoord_audio::load(&folder().join(format!("audio/clip{index}.wav")), features.sample_rate)
                .unwrap();
        samples.resize(features.samples(), 0.0);
        Tensor::from_slice(&samples)
    };
    FrontEnd::new(&features, sedcoord_model::Path::Tuned(Kind::Float), device)
        .mels(&Tensor::stack(&(0..8).map(clip).collect::<Vec<_>>(), 0).to(device))
}

#[test]
#[ignore = "needs ../shared"]
fn features_match() {
    let (golden, mels) = (Golden::load("features"), mels(device()));
    let decibels: Tensor = (mels.clamp_min(1e-5).log10() * 20.0).clamp(-50.0, 80.0).transpose(1, 2);
    golden.expect("logmel", &decibels.narrow(0, 0, 2), 5e-3, 0.0);
    golden.expect("logmel_clip2_sub", &decibels.get(2).slice(1, None, None, 5), 5e-3, 0.0);
    golden.expect("logmel_min", &decibels.amin([1, 2], false), 5e-3, 0.0);
    golden.expect("logmel_max", &decibels.amax([1, 2], false), 5e-3, 0.0);
    golden.expect("scaled", &scaled(&mels.narrow(0, 0, 2)).transpose(1, 2), 1e-4, 0.0);
}

#[test]
#[ignore = "needs ../shared"]
fn the_network_matches() {
    let (device, golden, network) = (device(), Golden::load("crnn"), Crnn::new(&Settings::default(), 10));
    let features = Golden::load("features").0["scaled"].transpose(1, 2).to(device);
    for (case, sharpness) in [("plain", 1.0), ("sharp", 32.0)] {
        let weights = filled(&network, "golden", device);
        let _ = named(&network, &weights, "dense_softmax.weight").multiply_scalar_(sharpness);
        for path in float32_paths(device) {
            golden.expect_prediction(case, &network.predict(&weights, path, &features), 5e-5);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_fusion_matches() {
    let (device, golden) = (device(), Golden::load("crnn"));
    let features = Golden::load("features").0["scaled"].transpose(1, 2).to(device);
    let sequences = [Fusion::Frame, Fusion::Pool1d, Fusion::Interpolate]
        .map(|fusion| [(fusion, 2048, 125), (fusion, 768, 1214)]);
    for (fusion, width, steps) in
        [(Fusion::Global, 2048, 1), (Fusion::Global, 527, 1)].into_iter().chain(sequences.concat())
    {
        let (shape, case) =
            (EmbeddingShape { fusion, width, steps }, format!("{fusion:?}{width}").to_lowercase());
        let network = Crnn::new(&Settings::default(), Sizes { classes: 10, embedding: Some(shape) });
        let weights = filled(&network, "golden", device);
        for path in float32_paths(device) {
            let input =
                Input { features: features.shallow_clone(), embeddings: Some(embeddings(shape, 2, device)) };
            golden.expect_prediction(&case, &network.predict(&weights, path, input), 5e-5);
        }
    }
}

/// The reference's three steps: each on all eight clips, with fixed mixup.
fn plans(golden: &Golden, settings: &Settings) -> Vec<Plan> {
    let schedule = Schedule::new(settings, 0, [3, 3, 2]);
    let plan = |step: usize| {
        let mix = |group: &str| Mix {
            own: golden.number(&format!("mixup.{group}_lambda"), step),
            partners: (0..3)
                .map(|row| golden.0[&format!("mixup.{group}_perm")].int64_value(&[step as i64, row]) as usize)
                .collect(),
        };
        let mixes = (golden.number("mixup.on", step) != 0.0).then(|| ["strong", "weak"].map(mix));
        Plan { examples: (0..8).collect(), mixes, ..schedule.epoch(step as u32).next().unwrap() }
    };
    (0..3).map(plan).collect()
}

fn expect_first_gradients(golden: &Golden, network: &Crnn, gradients: &Tensor) {
    for (name, gradient) in network.named_parameters(gradients) {
        if name.starts_with("cnn.cnn.conv") && name.ends_with("bias") {
            assert!(gradient.norm().double_value(&[]) < 1e-3, "{name}");
            continue;
        }
        golden.expect(&format!("grad_norm.{name}"), &gradient.norm(), 0.0, 1e-3);
        if let Some(whole) = golden.0.get(&format!("grad.{name}")) {
            golden.expect(
                &format!("grad.{name}"),
                &gradient,
                3e-3 * whole.abs().max().double_value(&[]),
                0.0,
            );
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn three_training_steps_match() {
    expect_training("train_plain", None);
}

#[test]
#[ignore = "needs ../shared"]
fn three_training_steps_with_a_global_embedding_match() {
    expect_training(
        "train_global2048",
        Some(EmbeddingShape { fusion: Fusion::Global, width: 2048, steps: 1 }),
    );
}

fn expect_training(case: &str, embedding: Option<EmbeddingShape>) {
    let (device, golden, inputs) = (device(), Golden::load(case), Golden::load("features"));
    let mut settings = Settings::default();
    (settings.model.dropout, settings.train.batch) = (0.0, [3, 3, 2]);
    (settings.train.warmup_epochs, settings.train.ema_decay) = (4, 0.7);
    let (network, mels) =
        (Crnn::new(&settings, Sizes { classes: 10, embedding }), mels(device).to(Device::Cpu));
    let embedded =
        embedding.map(|shape| (embeddings(shape, 8, Device::Cpu).contiguous(), shape.aligned_size(156)));
    let tags = inputs.0["labels_weak"].unsqueeze(1).expand([-1, 156, -1], false);
    let examples = Examples {
        mels: Rows::of_values(elements(&mels), [626, 128], device),
        embeddings: embedded.as_ref().map(|(values, size)| Rows::of_values(elements(values), *size, device)),
        targets: Tensor::cat(&[inputs.0["labels_strong"].transpose(1, 2), tags], 0)
            .to_kind(Kind::Float)
            .to(device),
    };
    let input = || Input {
        features: inputs.0["scaled"].transpose(1, 2).to(device),
        embeddings: embedding.map(|shape| embeddings(shape, 2, device)),
    };

    for path in float32_paths(device) {
        let [student, teacher] = ["golden", "golden-teacher"].map(|salt| filled(&network, salt, device));
        let state = State { student, teacher, ..State::start(&network, 0, device) };
        let mut trainer = Trainer::new(&network, &settings, path, state, &examples, &Alone);
        for (step, plan) in plans(&golden, &settings).into_iter().enumerate() {
            for (name, rate) in [("cons_weight", plan.consistency_weight), ("lr", plan.lr)] {
                assert!((rate / golden.number(name, step) - 1.0).abs() < 1e-6, "{name} of step {step}");
            }
            let (weight, losses) = (plan.consistency_weight, trainer.run(&[plan]));
            let total =
                losses.strong + losses.weak + weight * (losses.consistency_strong + losses.consistency_weak);
            let terms =
                [losses.strong, losses.weak, losses.consistency_strong, losses.consistency_weak, total];
            for (name, term) in
                ["loss_strong", "loss_weak", "cons_strong", "cons_weak", "loss_total"].into_iter().zip(terms)
            {
                let error = (term - golden.number(name, step)).abs();
                assert!(
                    error <= if step == 0 { 2e-5 } else { 2e-4 },
                    "{path}: {name} of step {step} is off by {error}"
                );
            }
            if step == 0 {
                expect_first_gradients(&golden, &network, trainer.gradients());
            }
        }
        for (who, weights, loose) in
            [("student", &trainer.state().student, 0.05), ("teacher", &trainer.state().teacher, 0.15)]
        {
            let expect = |name: &str, absolute, relative| {
                golden.expect(&format!("{who}.{name}"), &named(&network, weights, name), absolute, relative);
            };
            expect("dense.bias", 2e-6, 0.0);
            for block in [0, 6] {
                expect(&format!("cnn.cnn.batchnorm{block}.running_var"), 0.0, 1e-2);
                expect(&format!("cnn.cnn.batchnorm{block}.running_mean"), 1e-2, 0.0);
            }
            golden.expect_prediction(&format!("{who}.eval"), &network.predict(weights, path, input()), loose);
            golden.expect_prediction(
                &format!("{who}.train"),
                &network.predict_as_in_training(weights, path, input(), 0),
                2e-3,
            );
        }
    }
}
