//! Adam on one flat buffer.

use tch::Tensor;

const BETAS: [f64; 2] = [0.9, 0.999];
const EPS: f64 = 1e-8;

/// The moving averages of the gradient and of its square, laid out as the parameters are.
pub struct Adam {
    /// Of the gradient.
    pub first_moment: Tensor,
    /// Of its square.
    pub second_moment: Tensor,
}

impl Adam {
    pub(super) fn new(parameters: &Tensor) -> Adam {
        Adam { first_moment: parameters.zeros_like(), second_moment: parameters.zeros_like() }
    }

    /// The step size and the epsilon of update number `step`, with both bias corrections folded in.
    pub(super) fn rates(lr: f64, step: u64) -> [f64; 2] {
        let [first, second] = BETAS.map(|beta| 1.0 - beta.powf(step as f64));
        [lr * second.sqrt() / first, EPS * second.sqrt()]
    }

    /// The [`Adam::rates`] are tensors, so that a recorded step can be replayed with others.
    pub(super) fn update(
        &mut self,
        parameters: &mut Tensor,
        gradients: &Tensor,
        [step_size, eps]: [&Tensor; 2],
    ) {
        let _ = self.first_moment.lerp_(gradients, 1.0 - BETAS[0]);
        let _ = self.second_moment.lerp_(&gradients.square(), 1.0 - BETAS[1]);
        let _ = parameters.addcdiv_(&(&self.first_moment * -step_size), &(self.second_moment.sqrt() + eps));
    }
}
