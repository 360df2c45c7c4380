//! One mean-teacher step.

use sedcoord_native::cuda::Stream;
use tch::{Device, Kind, Tensor};

use super::Adam;
use super::batch::Batch;
use super::loss::{Loss, Losses};
use crate::network::pass::{Gradients, Pass, Training};
use crate::{Collective, Crnn, Path, Weights};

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

/// A step's operands. It never waits for the device, so on the tuned path it can be recorded.
pub(super) struct Step<'a> {
    pub network: &'a Crnn,
    pub path: Path,
    pub collective: &'a dyn Collective,
    /// Where the teacher and the weights' gradients run, beside the student.
    pub side: Option<Stream>,
    pub batch: Batch,
    pub state: State,
    pub weight_decay: f64,
    /// 0 for no limit.
    pub clip_norm: f64,
    /// Of the latest step.
    pub gradients: Tensor,
    /// This rank's share of the four terms, added up over steps.
    pub loss_sums: Tensor,
}

impl Step<'_> {
    pub fn take(&mut self) {
        let rates = self.batch.rates();
        let _ = self.gradients.zero_();
        self.differentiate(&rates.consistency_weight);
        self.collective.sum(&mut self.gradients);
        if self.clip_norm > 0.0 {
            self.gradients /= (self.gradients.norm() / self.clip_norm).clamp_min(1.0);
        }
        // As in the recipe, the teacher takes in the student from before this step's update.
        let State { student, teacher, adam } = &mut self.state;
        let _ = teacher.parameters.lerp_tensor_(&student.parameters, &rates.teacher_update);
        if self.weight_decay > 0.0 {
            student.parameters *= 1.0 - rates.lr * self.weight_decay;
        }
        adam.update(&mut student.parameters, &self.gradients, rates.adam.each_ref());
    }

    /// Sets this rank's share of the gradients, and adds its share of the four terms to their sums.
    fn differentiate(&self, consistency_weight: &Tensor) {
        let ([for_student, for_teacher], key) = (self.batch.inputs(), self.batch.key());
        // The teacher is in training mode too, with masks and batch statistics of its own.
        let pass = |weights, network, tape| {
            let rows = self.batch.rows.start as i64..self.batch.rows.end as i64;
            let batch_rows = self.batch.shares.iter().sum::<usize>() as i64;
            let training = Training { collective: self.collective, key: &key, network, rows, batch_rows };
            Pass { path: self.path, weights, training: Some(training), tape }
        };
        let teach = || {
            (
                self.network.forward(&for_teacher, &mut pass(&self.state.teacher, 1, None)).0,
                self.batch.targets(),
            )
        };
        let (goal, targets) = self.side.map_or_else(teach, |side| side.fork(teach));
        let mut student = pass(&self.state.student, 0, Some(Vec::new()));
        let (prediction, heads) = self.network.forward(&for_student, &mut student);
        if let Some(side) = self.side {
            side.join();
        }

        let loss = Loss::new(&self.batch, &prediction, &goal, &targets);
        let (mut gradients, mut loss_sums) =
            (Gradients::new(&self.gradients, self.side), self.loss_sums.shallow_clone());
        gradients.beside(|| loss_sums += loss.terms());
        let grad = heads.backward(&prediction, loss.gradient(consistency_weight), &mut gradients);
        student.backward(grad, gradients);
    }

    /// The mean of each term over the `steps` since the last call.
    pub fn take_losses(&mut self, steps: usize) -> Losses {
        self.collective.sum(&mut self.loss_sums);
        let means =
            Vec::<f64>::try_from(self.loss_sums.to_kind(Kind::Double) / steps as f64).expect("four numbers");
        let _ = self.loss_sums.zero_();
        Losses { strong: means[0], weak: means[1], consistency_strong: means[2], consistency_weak: means[3] }
    }
}
