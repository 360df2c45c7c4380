//! One mean-teacher step.

use sedcoord_native::cuda::Stream;
use tch::{Device, Kind, Reduction, Tensor};

use super::Adam;
use super::batch::Batch;
use crate::network::pass::{Gradients, Pass, Training};
use crate::{Collective, Crnn, Path, Prediction, Weights};

/// Everything that training changes.
pub struct State {
    /// The network that gets the gradients.
    pub student: Weights,
    /// The student's moving average.
    pub teacher: Weights,
    /// The optimiser's moments.
    pub adam: Adam,
}

impl State {
    /// Before the first step.
    pub fn start(network: &Crnn, seed: u64, device: Device) -> State {
        let student = network.start(seed, device);
        State { teacher: student.snapshot(), adam: Adam::new(&student.parameters), student }
    }
}

/// The four terms of the loss, each a mean over the whole batch. The consistency terms are unweighted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Losses {
    /// Cross-entropy of the frames of the strong rows.
    pub strong: f64,
    /// Cross-entropy of the tags of the weak rows.
    pub weak: f64,
    /// Squared difference from the teacher's frames.
    pub consistency_strong: f64,
    /// Squared difference from the teacher's tags.
    pub consistency_weak: f64,
}

/// A step's operands. It never waits for the device, so on the tuned path it can be recorded.
pub(super) struct Step<'a> {
    pub network: &'a Crnn,
    pub path: Path,
    pub collective: &'a dyn Collective,
    /// Where the teacher and the weights' gradients run, beside the student.
    pub side: Option<Stream>,
    pub batch: Batch,
    pub state: State,
    /// Of the latest step.
    pub gradients: Tensor,
    /// This rank's share of the four terms, added up over steps.
    pub loss_sums: Tensor,
}

impl Step<'_> {
    pub fn take(&mut self) {
        let rates = self.batch.rates();
        let _ = self.gradients.zero_();
        let terms = self.differentiate(&rates.consistency_weight);
        self.loss_sums += terms;
        self.collective.sum(&mut self.gradients);
        // As in the recipe, the teacher takes in the student from before this step's update.
        let State { student, teacher, adam } = &mut self.state;
        let _ = teacher.parameters.lerp_tensor_(&student.parameters, &rates.teacher_update);
        adam.update(&mut student.parameters, &self.gradients, rates.adam.each_ref());
    }

    /// Sets this rank's share of the gradients, and returns its share of the four terms.
    fn differentiate(&self, consistency_weight: &Tensor) -> Tensor {
        let (features, key) = (self.batch.features(), self.batch.key());
        // The teacher is in training mode too, with masks and batch statistics of its own.
        let pass = |weights, network, tape| {
            let rows = self.batch.rows.start as i64..self.batch.rows.end as i64;
            let batch_rows = self.batch.shares.iter().sum::<usize>() as i64;
            let training = Training { collective: self.collective, key: &key, network, rows, batch_rows };
            Pass { path: self.path, weights, training: Some(training), tape }
        };
        let teach = || (self.network.forward(&features, &mut pass(&self.state.teacher, 1, None)).0, self.batch.targets());
        let (goal, targets) = self.side.map_or_else(teach, |side| side.fork(teach));
        let mut student = pass(&self.state.student, 0, Some(Vec::new()));
        let (prediction, leaves) = self.network.forward(&features, &mut student);
        if let Some(side) = self.side {
            side.join();
        }

        let terms = self.loss_terms(&prediction, &goal, &targets);
        let loss = (&terms[0] + &terms[1]).addcmul(consistency_weight, &(&terms[2] + &terms[3]));
        let mut gradients = Gradients::new(&self.gradients, self.side);
        student.backward(leaves.differentiate(&loss, &gradients), &mut gradients);
        Tensor::stack(&terms.map(|term| term.detach()), 0)
    }

    fn loss_terms(&self, prediction: &Prediction, goal: &Prediction, targets: &Tensor) -> [Tensor; 4] {
        let [strong_rows, weak_rows, unlabeled_rows] = self.batch.shares;
        // A sum over this rank's rows, divided by the whole batch's count of elements.
        let mean = |sum: Tensor, of: &Tensor, rows: usize| sum / (rows.max(1) as i64 * of.size()[1..].iter().product::<i64>());
        let cross_entropy = |output: &Tensor, targets: &Tensor, (start, len), rows| {
            // libtorch aborts on a NaN here. The consistency terms still show it.
            let output = output.narrow(0, start, len).nan_to_num(0.5, None, None).clamp_max(1.0);
            let sum = output.binary_cross_entropy(&targets.narrow(0, start, len), None::<Tensor>, Reduction::Sum);
            mean(sum, &output, rows)
        };
        let squared_error = |output: &Tensor, goal| {
            mean(output.mse_loss(goal, Reduction::Sum), output, strong_rows + weak_rows + unlabeled_rows)
        };
        let [strong, weak] = self.batch.groups();
        [
            cross_entropy(&prediction.strong, targets, strong, strong_rows),
            cross_entropy(&prediction.weak, &targets.select(1, 0), weak, weak_rows),
            squared_error(&prediction.strong, &goal.strong),
            squared_error(&prediction.weak, &goal.weak),
        ]
    }

    /// The mean of each term over the `steps` since the last call.
    pub fn take_losses(&mut self, steps: usize) -> Losses {
        self.collective.sum(&mut self.loss_sums);
        let means = Vec::<f64>::try_from(self.loss_sums.to_kind(Kind::Double) / steps as f64).expect("four numbers");
        let _ = self.loss_sums.zero_();
        Losses { strong: means[0], weak: means[1], consistency_strong: means[2], consistency_weak: means[3] }
    }
}
