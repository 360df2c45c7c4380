//! Compares a tuned path with the plain one, on the device that is about to use it.

use sedcoord_native::random::Key;
use sedcoord_sweep::Settings;
use tch::{Device, Kind, Tensor};

use crate::training::{Examples, Losses, Schedule, State, Trainer};
use crate::{Alone, Crnn, Input, Path, Rows, Sizes, Weights, scaled};

/// The second and third are replays, where the step is recorded.
const STEPS: u32 = 3;
const BATCH: [usize; 3] = [2, 2, 1];
/// A CPU's kernels are the same for any length, so there a few output frames do.
const CPU_FRAMES: usize = 12;
/// The terms of some gradients, such as the attention's, nearly cancel and leave mostly rounding. So an error is
/// measured against no less than this share of the whole gradient.
const SMALLEST_GRADIENT: f64 = 2e-3;
/// Likewise, an untrained network's tags can lie as close to a half as chance has it.
const SMALLEST_TAG_MARGIN: f64 = 0.02;
/// Log scores are mostly their classes' biases, which no fault in a kernel changes. So an error is measured against
/// what varies with the input, but against no less than this share of the whole.
const SMALLEST_VARIATION: f64 = 0.1;

/// Random mel features, embeddings and targets, for checks and benchmarks.
pub struct RandomExamples {
    mels: Vec<f32>,
    size: [usize; 2],
    /// With the size of a row.
    embeddings: Option<(Vec<f32>, [usize; 2])>,
    targets: Tensor,
}

impl RandomExamples {
    /// Loudness varies over frames and bands, as it does in real sound.
    pub fn new(settings: &Settings, sizes: impl Into<Sizes>, count: usize) -> RandomExamples {
        let Sizes { classes, embedding } = sizes.into();
        let (key, frames, bands) = (Key(0), settings.features.frames(), settings.features.n_mels);
        let mel = |index: usize| {
            let (row, frame, band) = (index / (frames * bands), index / bands, index % bands);
            let draws = [(0, index), (1, frame / 7), (2, row * bands + band / 5)];
            (3.0 * draws.iter().map(|&(part, at)| key.at(part).at(at as u64).uniform()).sum::<f64>() - 5.0)
                .exp() as f32
        };
        let output_frames = settings.geometry().output_frames;
        let targets: Vec<f32> = (0..count * output_frames * classes)
            .map(|index| {
                f32::from(
                    key.at(3).at((index / (8 * classes) * classes + index % classes) as u64).uniform() < 0.2,
                )
            })
            .collect();
        let embeddings = embedding.map(|shape| shape.aligned_size(output_frames)).map(|size| {
            let value = |index| (2.0 * key.at(4).at(index as u64).uniform() - 1.0) as f32;
            ((0..count * size[0] * size[1]).map(value).collect(), size)
        });
        RandomExamples {
            embeddings,
            mels: (0..count * frames * bands).map(mel).collect(),
            size: [frames, bands],
            targets: Tensor::from_slice(&targets).view([count as i64, -1, classes as i64]),
        }
    }

    /// Ready for a trainer.
    pub fn on(&self, device: Device) -> Examples<'_> {
        Examples {
            mels: Rows::of_values(&self.mels, self.size, device),
            embeddings: self.embeddings.as_ref().map(|(values, size)| Rows::of_values(values, *size, device)),
            targets: self.targets.to(device),
        }
    }
}

/// The named results of a few steps and of an evaluation after them.
pub struct Results(Vec<Outcome>);

struct Outcome {
    name: String,
    values: Tensor,
    /// The size that an error is measured against.
    scale: f64,
}

/// Where two [`Results`] differ most.
#[derive(Debug)]
pub struct Difference {
    /// The loss, gradient, statistic or output.
    pub name: String,
    /// The norm of the difference over that of the reference.
    pub relative: f64,
}

impl Results {
    /// Trains on changing inputs, with dropout and mixup as set. The learning rate is 0: Adam would turn rounding in
    /// the smallest gradients into whole steps, and the paths would drift apart although both are right.
    pub fn of(settings: &Settings, sizes: impl Into<Sizes>, path: Path, device: Device) -> Results {
        let (mut settings, sizes) = (settings.clone(), sizes.into());
        (settings.train.lr, settings.train.warmup_epochs, settings.train.steps_per_epoch) =
            (0.0, 0, Some(STEPS));
        let pools = settings.train.batch.map(|share| share * STEPS as usize);
        let (network, random) =
            (Crnn::new(&settings, sizes), RandomExamples::new(&settings, sizes, pools.iter().sum()));
        let examples = random.on(device);
        let state = State { teacher: network.start(2, device), ..State::start(&network, 1, device) };
        let mut trainer = Trainer::new(&network, &settings, path, state, &examples, &Alone);

        let mut results = Vec::new();
        let mut add = |name: String, tensor: &Tensor, least_scale: f64| {
            let values = tensor.to_kind(Kind::Double).to(Device::Cpu).copy();
            results.push(Outcome { name, scale: values.norm().double_value(&[]).max(least_scale), values });
        };
        for plan in Schedule::new(&settings, 0, pools).epoch(0) {
            let step = plan.step;
            let Losses { strong, weak, consistency_strong, consistency_weak } = trainer.run(&[plan]);
            add(
                format!("the losses of step {step}"),
                &Tensor::from_slice(&[strong, weak, consistency_strong, consistency_weak]),
                0.0,
            );
            let gradients = trainer.gradients().to(Device::Cpu);
            let least_scale = SMALLEST_GRADIENT * gradients.norm().double_value(&[]);
            // The batch norm cancels a convolution's bias, so the plain path's gradient for it is rounding alone.
            let compared = |name: &str| !(name.starts_with("cnn.cnn.conv") && name.ends_with("bias"));
            for (name, gradient) in network.named_parameters(&gradients).filter(|(name, _)| compared(name)) {
                add(format!("the gradient of {name} in step {step}"), &gradient, least_scale);
            }
        }
        for (who, weights) in [("student", &trainer.state().student), ("teacher", &trainer.state().teacher)] {
            let prediction = network.predict(weights, path, first_two(&examples));
            add(format!("the {who}'s running statistics"), &weights.statistics, 0.0);
            add(format!("the {who}'s frame scores"), &(prediction.strong - 0.5), 0.0);
            add(format!("the {who}'s tags"), &(prediction.weak - 0.5), SMALLEST_TAG_MARGIN);
        }
        Results(results)
    }

    /// NaN counts as the largest difference.
    pub fn difference_from(&self, reference: &Results) -> Difference {
        let differences = self.0.iter().zip(&reference.0).map(|(actual, expected)| {
            let error = (&actual.values - &expected.values).norm().double_value(&[]);
            Difference { name: actual.name.clone(), relative: (error / expected.scale).abs() }
        });
        differences.max_by(|a, b| a.relative.total_cmp(&b.relative)).expect("there are results")
    }
}

/// The largest relative [`Difference`] from the plain path that rounding explains.
pub fn tolerance(path: Path) -> f64 {
    match path {
        Path::Tuned(Kind::BFloat16) => 0.08,
        _ => 1e-3,
    }
}

/// Checks `path` with the network of `settings`, on a small batch. The error says what disagreed.
pub fn run(
    settings: &Settings,
    sizes: impl Into<Sizes>,
    path: Path,
    device: Device,
) -> Result<Difference, String> {
    let (mut settings, sizes) = shortened(settings, sizes.into(), device);
    settings.train.batch = BATCH;
    compare(path, |path| Results::of(&settings, sizes, path, device))
}

/// Checks only what predicting with `weights` needs of `path`, which takes a small part of the time of [`run`].
pub fn inference(
    settings: &Settings,
    sizes: impl Into<Sizes>,
    weights: &Weights,
    path: Path,
) -> Result<Difference, String> {
    let device = weights.parameters.device();
    let (settings, sizes) = shortened(settings, sizes.into(), device);
    let network = Crnn::new(&settings, sizes);
    let random = RandomExamples::new(&settings, sizes, 2);
    let examples = random.on(device);
    compare(path, |path| {
        let scores = network.predict(weights, path, first_two(&examples)).strong;
        // A trained network scores noise near 0 whatever its kernels do, but the logarithms still tell.
        let values = (scores.to_kind(Kind::Double).to(Device::Cpu) + f64::from(f32::MIN_POSITIVE)).log();
        let variation = &values - values.mean_dim(&[0, 1][..], true, Kind::Double);
        let scale =
            variation.norm().double_value(&[]).max(SMALLEST_VARIATION * values.norm().double_value(&[]));
        // A network that is sure of every frame has logarithms of 0.
        let scale = scale.max(SMALLEST_VARIATION);
        Results(vec![Outcome { name: "the frame scores".into(), values, scale }])
    })
}

fn shortened(settings: &Settings, mut sizes: Sizes, device: Device) -> (Settings, Sizes) {
    let mut settings = settings.clone();
    if device == Device::Cpu {
        let geometry = settings.geometry();
        settings.features.clip_seconds =
            geometry.seconds(geometry.samples.min(CPU_FRAMES * geometry.frame_samples()));
        if let Some(shape) = &mut sizes.embedding {
            shape.steps = shape.steps.min(CPU_FRAMES);
        }
    }
    (settings, sizes)
}

fn first_two(examples: &Examples) -> Input {
    let select = |rows: &Rows| rows.select(&Tensor::arange(2, (Kind::Int64, rows.index_device())));
    Input { features: scaled(&select(&examples.mels)), embeddings: examples.embeddings.as_ref().map(select) }
}

fn compare(path: Path, results: impl Fn(Path) -> Results) -> Result<Difference, String> {
    let difference = results(path).difference_from(&results(Path::Plain));
    if difference.relative <= tolerance(path) {
        return Ok(difference);
    }
    Err(format!("{} differs from the plain path's by {:.1}%", difference.name, 100.0 * difference.relative))
}
