//! This rank's rows of a batch, in tensors whose addresses never change, so that a recorded step can read them.

use std::ops::Range;
use std::time::Duration;

use sedcoord_sweep::{Mixup, Settings};
use tch::{Kind, Tensor};

use super::distortion::Distortion;
use super::{Adam, Plan};
use crate::{Input, Rows};

/// What a job trains on: the strong pool, then the weak, then the unlabeled.
pub struct Examples<'a> {
    /// Of every example.
    pub mels: Rows<'a>,
    /// Of every example, if the network fuses them.
    pub embeddings: Option<Rows<'a>>,
    /// Float32 `[strong and weak examples, frames, classes]`, on the device. A clip's tags fill all of its frames.
    pub targets: Tensor,
}

impl Examples<'_> {
    /// The time spent so far on reading rows that do not stay on the device.
    pub fn reading(&self) -> Duration {
        self.embeddings.iter().chain([&self.mels]).map(Rows::reading).sum()
    }
}

/// The strong and weak rows come first, and are the labelled ones.
pub(super) struct Batch {
    /// The whole batch's strong, weak and unlabeled rows.
    pub shares: [usize; 3],
    pub rows: Range<usize>,
    mixup: Mixup,
    distortion: Distortion,
    /// Of each row, then of each labelled row's partner.
    mels: Tensor,
    /// Of each row and, if they are mixed, of each labelled row's partner.
    embeddings: Option<Tensor>,
    /// Of each labelled row, then of its partner.
    targets: Tensor,
    /// The step's key, then the examples in `targets`.
    integers: Tensor,
    /// The [`Rates`], then three weights for each labelled row: of its partner's mels, its targets and its partner's.
    reals: Tensor,
}

/// The step's schedule, as scalars on the device.
pub(super) struct Rates {
    pub consistency_weight: Tensor,
    /// The share of the student that goes into the teacher.
    pub teacher_update: Tensor,
    pub lr: Tensor,
    pub adam: [Tensor; 2],
}

const RATES: i64 = 5;

/// Plans, a row each, copied to the device together so that no step waits for the host.
pub(super) struct Uploaded {
    mel_examples: Tensor,
    embedding_examples: Option<Tensor>,
    distortions: Option<Tensor>,
    integers: Tensor,
    reals: Tensor,
}

impl Batch {
    pub fn new(settings: &Settings, rows: Range<usize>, examples: &Examples) -> Batch {
        let (shares, augment) = (settings.train.batch, &settings.augment);
        let labelled = (rows.end.min(shares[0] + shares[1])).saturating_sub(rows.start);
        let (size, device) = (examples.targets.size(), examples.targets.device());
        let embedded = rows.len() + if augment.mixup_embeddings { labelled } else { 0 };
        Batch {
            mels: examples.mels.buffer(rows.len() + labelled),
            embeddings: examples.embeddings.as_ref().map(|embeddings| embeddings.buffer(embedded)),
            targets: Tensor::empty([2 * labelled as i64, size[1], size[2]], (Kind::Float, device)),
            integers: Tensor::empty([1 + 2 * labelled as i64], (Kind::Int64, device)),
            reals: Tensor::empty([RATES + 3 * labelled as i64], (Kind::Float, device)),
            distortion: Distortion::new(settings, rows.len(), device),
            shares,
            rows,
            mixup: augment.mixup,
        }
    }

    fn labelled(&self) -> i64 {
        self.targets.size()[0] / 2
    }

    /// Where this rank has the strong rows, and the weak ones, as a start and a length.
    pub fn groups(&self) -> [(i64, i64); 2] {
        let strong = self.shares[0].clamp(self.rows.start, self.rows.end) - self.rows.start;
        [(0, strong as i64), (strong as i64, self.labelled() - strong as i64)]
    }

    pub fn upload(&self, plans: &[Plan], examples: &Examples) -> Uploaded {
        let (mut mel_examples, mut integers, mut reals) = (Vec::new(), Vec::new(), Vec::new());
        for plan in plans {
            let own: Vec<i64> =
                plan.examples[self.rows.clone()].iter().map(|&example| example as i64).collect();
            let (partners, weights): (Vec<i64>, Vec<[f64; 3]>) =
                self.rows.clone().take(self.labelled() as usize).map(|row| self.mix(plan, row)).unzip();
            mel_examples.extend(own.iter().chain(&partners));
            integers.push(plan.key.0 as i64);
            integers.extend(own[..partners.len()].iter().chain(&partners));
            let [step_size, eps] = Adam::rates(plan.lr, plan.step);
            let rates = [plan.consistency_weight, 1.0 - plan.ema_decay, plan.lr, step_size, eps];
            reals.extend(rates.iter().chain(weights.as_flattened()).map(|&real| real as f32));
        }
        let (steps, device) = ([plans.len() as i64, -1], self.mels.device());
        let mel_examples = Tensor::from_slice::<i64>(&mel_examples).view(steps);
        let embedding_examples =
            (examples.embeddings.as_ref().zip(self.embeddings.as_ref())).map(|(rows, buffer)| {
                mel_examples.narrow(1, 0, buffer.size()[0]).contiguous().to(rows.index_device())
            });
        Uploaded {
            mel_examples: mel_examples.to(examples.mels.index_device()),
            embedding_examples,
            distortions: self.distortion.upload(plans.iter().map(|plan| plan.key), &self.rows),
            integers: Tensor::from_slice(&integers).view(steps).to(device),
            reals: Tensor::from_slice(&reals).view(steps).to(device),
        }
    }

    /// A labelled row's partner example, and its three weights.
    fn mix(&self, plan: &Plan, row: usize) -> (i64, [f64; 3]) {
        let Some(mixes) = &plan.mixes else { return (plan.examples[row] as i64, [0.0, 1.0, 0.0]) };
        let (mix, first) = if row < self.shares[0] { (&mixes[0], 0) } else { (&mixes[1], self.shares[0]) };
        let other = 1.0 - mix.own;
        let weights = if self.mixup == Mixup::Hard { [other, 1.0, 1.0] } else { [other, mix.own, other] };
        (plan.examples[first + mix.partners[row - first]] as i64, weights)
    }

    pub fn load(&mut self, uploaded: &Uploaded, step: usize, examples: &Examples) {
        let step = step as i64;
        self.integers.copy_(&uploaded.integers.get(step));
        self.reals.copy_(&uploaded.reals.get(step));
        if let Some(distortions) = &uploaded.distortions {
            self.distortion.load(&distortions.get(step));
        }
        examples.mels.gather(&uploaded.mel_examples.get(step), &mut self.mels);
        if let (Some(rows), Some(indices), Some(buffer)) =
            (&examples.embeddings, &uploaded.embedding_examples, &mut self.embeddings)
        {
            rows.gather(&indices.get(step), buffer);
            if step + 1 < indices.size()[0] {
                rows.announce(&indices.get(step + 1));
            }
        }
        let _ = examples.targets.index_select_out(&self.targets, 0, &self.integers.slice(0, 1, None, 1));
    }

    pub fn key(&self) -> Tensor {
        self.integers.narrow(0, 0, 1)
    }

    pub fn rates(&self) -> Rates {
        let [consistency_weight, teacher_update, lr, step_size, eps] =
            [0, 1, 2, 3, 4].map(|index| self.reals.get(index));
        Rates { consistency_weight, teacher_update, lr, adam: [step_size, eps] }
    }

    fn weights(&self, which: i64) -> Tensor {
        self.reals.slice(0, RATES + which, None, 3).view([self.labelled(), 1, 1])
    }

    /// The student's input and the teacher's. Mixing happens in place and on linear magnitudes, so this is called once
    /// for each load.
    pub fn inputs(&self) -> [Input; 2] {
        let distortion = &self.distortion;
        let mels = distortion.shifted_mels(self.mixed(&self.mels));
        let embeddings =
            self.embeddings.as_ref().map(|buffer| distortion.shifted_embeddings(self.mixed(buffer)));
        let student = distortion.features(&mels, 0);
        let teacher =
            if distortion.is_per_network() { distortion.features(&mels, 1) } else { student.shallow_clone() };
        [student, teacher]
            .map(|features| Input { features, embeddings: embeddings.as_ref().map(Tensor::shallow_clone) })
    }

    /// This rank's rows of `buffer`, mixed with the partners that follow them, if any do.
    fn mixed(&self, buffer: &Tensor) -> Tensor {
        let rows = self.rows.len() as i64;
        let partners = buffer.size()[0] - rows;
        if partners > 0 {
            let weights = self.weights(0).to_kind(buffer.kind());
            let _ = buffer.narrow(0, 0, partners).lerp_tensor_(&buffer.narrow(0, rows, partners), &weights);
        }
        buffer.narrow(0, 0, rows)
    }

    /// The labelled rows' mixed targets.
    pub fn targets(&self) -> Tensor {
        let [own, partners] =
            [0, 1].map(|half| self.targets.narrow(0, half * self.labelled(), self.labelled()));
        let mut own = own * self.weights(1);
        // Two uncertain targets must not add up to a certain one.
        let mixed = if self.mixup == Mixup::Hard {
            own.maximum(&(partners * self.weights(2)))
        } else {
            own.addcmul_(&partners, &self.weights(2)).clamp_(0.0, 1.0)
        };
        self.distortion.shifted_targets(mixed)
    }
}
