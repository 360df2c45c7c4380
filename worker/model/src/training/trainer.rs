//! Takes planned steps, as one recorded CUDA graph where it can.

use sedcoord_native::cuda::{Graph, Stream};
use sedcoord_sweep::Settings;
use tch::{Kind, Tensor};

use super::batch::Batch;
use super::step::Step;
use super::{Examples, Losses, Plan, State};
use crate::{Collective, Crnn, Path};

/// One rank of a job.
pub struct Trainer<'a> {
    launch: Launch,
    step: Step<'a>,
    examples: &'a Examples<'a>,
}

enum Launch {
    /// Operation by operation, on the current stream.
    Eager,
    /// A first, eager step on this stream loads the kernels.
    Cold(Stream),
    Warm(Stream),
    Recorded(Stream, Graph),
}

impl<'a> Trainer<'a> {
    /// Carries on from `state`, which is on the device of `examples`.
    pub fn new(
        network: &'a Crnn,
        settings: &Settings,
        path: Path,
        state: State,
        examples: &'a Examples<'a>,
        collective: &'a dyn Collective,
    ) -> Self {
        let (shares, device) = (settings.train.batch, examples.targets.device());
        let recordable = device.is_cuda() && collective.is_trivial() && network.is_fused(path, device);
        let step = Step {
            network,
            path,
            collective,
            side: recordable.then(|| Stream::new(false)),
            batch: Batch::new(settings, collective.rows(shares.iter().sum()), examples),
            weight_decay: settings.train.weight_decay,
            clip_norm: settings.train.clip_norm,
            gradients: state.student.parameters.zeros_like(),
            loss_sums: Tensor::zeros([4], (Kind::Double, device)),
            state,
        };
        Trainer {
            launch: if recordable { Launch::Cold(Stream::new(true)) } else { Launch::Eager },
            step,
            examples,
        }
    }

    /// Takes the steps, at least one, waits for them and returns their mean losses.
    pub fn run(&mut self, plans: &[Plan]) -> Losses {
        match self.launch {
            Launch::Eager => self.queue(plans),
            Launch::Cold(stream) | Launch::Warm(stream) | Launch::Recorded(stream, _) => {
                stream.fork(|| self.queue(plans));
                stream.join();
            }
        }
        self.step.take_losses(plans.len())
    }

    fn queue(&mut self, plans: &[Plan]) {
        let uploaded = self.step.batch.upload(plans, self.examples);
        for index in 0..plans.len() {
            if let Launch::Warm(stream) = self.launch {
                self.launch = Launch::Recorded(stream, Graph::capture(|| self.step.take()));
            }
            self.step.batch.load(&uploaded, index, self.examples);
            match &self.launch {
                Launch::Recorded(_, graph) => graph.replay(),
                _ => self.step.take(),
            }
            if let Launch::Cold(stream) = self.launch {
                self.launch = Launch::Warm(stream);
            }
        }
    }

    /// The weights and moments so far.
    pub fn state(&self) -> &State {
        &self.step.state
    }

    /// The latest step's gradients, laid out as the parameters are.
    pub fn gradients(&self) -> &Tensor {
        &self.step.gradients
    }
}
