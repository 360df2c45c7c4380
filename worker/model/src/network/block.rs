//! A convolution block: convolution, batch norm, gate, dropout and average pooling, on `[rows, time, mel, channels]`.

mod fused;
mod plain;

use sedcoord_native::convolution::winograd;
use sedcoord_native::dropout::Mask;
use sedcoord_native::gate::Gate;
use sedcoord_native::padded;
use sedcoord_sweep::Model;
use tch::{Device, Tensor};

use super::layout::{Layout, Slot, Start};
use super::pass::Pass;
use crate::Path;

pub struct Block {
    index: usize,
    inputs: i64,
    channels: i64,
    pool: [i64; 2],
    dropout: f64,
    momentum: f64,
    eps: f64,
    convolution_weight: Slot,
    convolution_bias: Slot,
    norm_weight: Slot,
    norm_bias: Slot,
    gate_weight: Slot,
    gate_bias: Slot,
    running_mean: Slot,
    running_var: Slot,
}

impl Block {
    pub fn new(
        model: &Model,
        index: usize,
        pool: [usize; 2],
        parameters: &mut Layout,
        statistics: &mut Layout,
    ) -> Block {
        let inputs = index.checked_sub(1).map_or(1, |before| model.channels[before] as i64);
        let channels = model.channels[index] as i64;
        let name = |layer: &str, tensor: &str| format!("cnn.cnn.{layer}{index}.{tensor}");
        let (of_convolution, of_gate) = (Start::FanIn(9 * inputs), Start::FanIn(channels));
        Block {
            index,
            inputs,
            channels,
            pool: pool.map(|size| size as i64),
            dropout: model.dropout,
            momentum: model.norm_momentum,
            eps: model.norm_eps,
            convolution_weight: parameters.add(
                name("conv", "weight"),
                &[channels, inputs, 3, 3],
                of_convolution,
            ),
            convolution_bias: parameters.add(name("conv", "bias"), &[channels], of_convolution),
            norm_weight: parameters.add(name("batchnorm", "weight"), &[channels], Start::Constant(1.0)),
            norm_bias: parameters.add(name("batchnorm", "bias"), &[channels], Start::Constant(0.0)),
            gate_weight: parameters.add(name("glu", "linear.weight"), &[channels, channels], of_gate),
            gate_bias: parameters.add(name("glu", "linear.bias"), &[channels], of_gate),
            running_mean: statistics.add(
                name("batchnorm", "running_mean"),
                &[channels],
                Start::Constant(0.0),
            ),
            running_var: statistics.add(name("batchnorm", "running_var"), &[channels], Start::Constant(1.0)),
        }
    }

    /// The output may have padding after its channels.
    pub fn forward<'a>(&'a self, input: &Tensor, pass: &mut Pass<'a>) -> Tensor {
        match pass.path {
            Path::Tuned(kind) if self.is_fusable(input.device()) => self.fused(input, kind, pass),
            _ => self.plain(input, pass),
        }
    }

    pub fn is_fusable(&self, device: Device) -> bool {
        Gate::supports(device, self.channels)
    }

    /// The multiply-accumulates on `path` for an input of this time and mel, and the output's time and mel.
    pub fn macs(&self, [time, mel]: [i64; 2], path: Path, device: Device) -> (i64, [i64; 2]) {
        let share = match path {
            Path::Tuned(kind)
                if self.index > 0 && winograd::suits(self.inputs, self.channels, device, kind) =>
            {
                winograd::share_of_products(kind)
            }
            _ => 1.0,
        };
        let of_convolution = (self.convolution_weight.len() as f64 * share).round() as i64;
        (time * mel * (of_convolution + self.gate_weight.len()), [time / self.pool[0], mel / self.pool[1]])
    }

    /// Both paths draw it over the padded channels, so that they get the same one.
    fn mask(&self, input: &Tensor, pass: &Pass) -> Option<Mask> {
        let size = input.size();
        pass.mask(self.index, size[1] * size[2] * padded(self.channels), self.dropout)
    }
}
