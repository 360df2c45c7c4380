//! Runs a function of tensors as one CUDA graph, once it has been called twice in a row with the same sizes.

use tch::Tensor;

use super::{Graph, Stream};

/// A replay repeats the same kernels, so this only allows for sums taken in another order.
const TOLERANCE: f64 = 2e-3;

/// Saves the host's launches, which take longer than a small network's kernels.
pub struct Replay {
    /// `None` where the work cannot be recorded, or a replay has disagreed with it.
    stream: Option<Stream>,
    last_sizes: Vec<Vec<i64>>,
    recording: Option<Recording>,
}

struct Recording {
    inputs: Vec<Tensor>,
    output: Tensor,
    graph: Graph,
}

impl Replay {
    /// Unless the work is `recordable`, which means on the GPU and never waiting for it, this only calls it.
    pub fn new(recordable: bool) -> Replay {
        Replay { stream: recordable.then(|| Stream::new(false)), last_sizes: Vec::new(), recording: None }
    }

    /// Whether a graph has been recorded, and has agreed with the work itself.
    pub fn is_recorded(&self) -> bool {
        self.recording.is_some()
    }

    /// `work(inputs)`. Every call must bring the same work, and whatever else it reads must stay where it is.
    pub fn run(&mut self, inputs: &[Tensor], work: impl Fn(&[Tensor]) -> Tensor) -> Tensor {
        let Some(stream) = self.stream else { return work(inputs) };
        let sizes = sizes_of(inputs);
        let repeated = std::mem::replace(&mut self.last_sizes, sizes.clone()) == sizes;
        let output = stream.fork(|| match &mut self.recording {
            Some(recording) if sizes_of(&recording.inputs) == sizes => recording.replay(inputs),
            _ => {
                let output = work(inputs);
                if repeated {
                    self.record(inputs, &output, work);
                }
                output
            }
        });
        stream.join();
        output
    }

    fn record(&mut self, inputs: &[Tensor], expected: &Tensor, work: impl Fn(&[Tensor]) -> Tensor) {
        // The earlier graph's memory is freed first.
        self.recording = None;
        let (buffers, mut output) = (Vec::from_iter(inputs.iter().map(Tensor::zeros_like)), Tensor::new());
        let graph = Graph::capture(|| output = work(&buffers));
        let mut recording = Recording { inputs: buffers, output, graph };
        if recording.replay(inputs).allclose(expected, 0.0, TOLERANCE, true) {
            self.recording = Some(recording);
        } else {
            self.stream = None;
        }
    }
}

impl Recording {
    fn replay(&mut self, inputs: &[Tensor]) -> Tensor {
        self.inputs.iter_mut().zip(inputs).for_each(|(buffer, input)| buffer.copy_(input));
        self.graph.replay();
        self.output.copy()
    }
}

fn sizes_of(tensors: &[Tensor]) -> Vec<Vec<i64>> {
    tensors.iter().map(Tensor::size).collect()
}
