//! The mean-teacher loss: cross-entropy on the labelled rows, and consistency with the teacher on all.

use tch::{Reduction, Tensor};

use super::batch::Batch;
use crate::Prediction;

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

/// The two terms of one head, over this rank's rows.
struct Head {
    output: Tensor,
    /// The student's output less the teacher's.
    error: Tensor,
    /// The rows that have targets for this head, as a start and a length.
    labelled: (i64, i64),
    targets: Tensor,
    /// Elements in the whole batch: of the labelled rows, and of all.
    counts: [f64; 2],
}

/// This rank's share of the loss.
pub(super) struct Loss([Head; 2]);

impl Loss {
    pub fn new(batch: &Batch, student: &Prediction, teacher: &Prediction, targets: &Tensor) -> Loss {
        let head = |group: usize, output: &Tensor, goal: &Tensor, targets: &Tensor| {
            let (start, len) = batch.groups()[group];
            let per_row = output.size()[1..].iter().product::<i64>() as f64;
            Head {
                output: output.shallow_clone(),
                error: output - goal,
                labelled: (start, len),
                targets: targets.narrow(0, start, len),
                counts: [batch.shares[group].max(1), batch.shares.iter().sum()]
                    .map(|rows| rows as f64 * per_row),
            }
        };
        Loss([
            head(0, &student.strong, &teacher.strong, targets),
            head(1, &student.weak, &teacher.weak, &targets.select(1, 0)),
        ])
    }

    /// Of the two cross-entropies plus `consistency_weight` times the two consistency terms.
    pub fn gradient(&self, consistency_weight: &Tensor) -> Prediction {
        let [strong, weak] = self.0.each_ref().map(|head| {
            let (start, len) = head.labelled;
            let grad = &head.error * (consistency_weight * (2.0 / head.counts[1]));
            let output = head.output.narrow(0, start, len);
            let share = output.new_full([0; 0], 1.0 / head.counts[0], (output.kind(), output.device()));
            let of_labelled =
                output.binary_cross_entropy_backward(&share, &head.targets, None::<Tensor>, Reduction::Sum);
            let _ = grad.narrow(0, start, len).g_add_(&of_labelled);
            grad
        });
        Prediction { strong, weak }
    }

    /// In the order of [`Losses`].
    pub fn terms(&self) -> Tensor {
        let cross_entropies = self.0.each_ref().map(|head| {
            // libtorch aborts on a NaN here. The consistency terms still show it.
            let output = head
                .output
                .narrow(0, head.labelled.0, head.labelled.1)
                .nan_to_num(0.5, None, None)
                .clamp_max(1.0);
            output.binary_cross_entropy(&head.targets, None::<Tensor>, Reduction::Sum) / head.counts[0]
        });
        let consistencies = self.0.each_ref().map(|head| head.error.square().sum(None) / head.counts[1]);
        Tensor::stack([cross_entropies, consistencies].as_flattened(), 0)
    }
}
