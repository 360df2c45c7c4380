//! The convolution by Winograd's algorithm, on CPU tensors of `[rows, time, mel, padded channels]`.

use tch::{Device, Kind, Tensor};

use crate::cpu::simd::{LANES, Target, TargetName, dispatch, groups, groups_mut};
use crate::cpu::winograd::{self, Shape};
use crate::gate::TAPS;
use crate::{elements, elements_mut, padded, runtime};

/// Past this size, reading the transformed filter costs about as much as the products that it saves.
const MAX_FILTER_BYTES: usize = 10 << 20;

/// Whether this algorithm is the fastest for a convolution of these sizes, with activations of type `kind`.
pub fn suits(inputs: i64, outputs: i64, device: Device, kind: Kind) -> bool {
    let bytes_per_pair = || dispatch!(TargetName::best(kind), T => winograd::plane_count::<T>() * size_of::<<T as Target>::Operand>());
    runtime::prefers_own_matmul(device, kind)
        && (padded(inputs) * padded(outputs)) as usize * bytes_per_pair() <= MAX_FILTER_BYTES
}

/// Returns the share of a direct convolution's multiplications that it makes.
pub fn share_of_products(kind: Kind) -> f64 {
    dispatch!(TargetName::best(kind), T => {
        let [height, width] = winograd::tile_size::<T>();
        winograd::plane_count::<T>() as f64 / (height * width * TAPS) as f64
    })
}

/// A filter that has been transformed for activations of one type.
pub struct Filter {
    planes: winograd::Filter,
    target: TargetName,
    inputs: i64,
    outputs: i64,
}

impl Filter {
    /// `weight` is contiguous float32 `[outputs, inputs, 3, 3]`.
    pub fn new(weight: &Tensor, kind: Kind) -> Filter {
        Filter::for_target(weight, TargetName::best(kind), false)
    }

    /// Makes the filter that takes the gradient of the output to that of the input.
    pub fn transposed(weight: &Tensor, kind: Kind) -> Filter {
        Filter::for_target(weight, TargetName::best(kind), true)
    }

    fn for_target(weight: &Tensor, target: TargetName, transposed: bool) -> Filter {
        let (rows, columns) = (weight.size()[0] as usize, weight.size()[1] as usize);
        let filters = elements::<f32>(weight).as_chunks::<TAPS>().0;
        let (inputs, outputs) = if transposed { (rows, columns) } else { (columns, rows) };
        let taps = |input: usize, output: usize| {
            if !transposed {
                return filters[output * columns + input];
            }
            let mut taps = filters[input * columns + output];
            taps.reverse();
            taps
        };
        let planes = dispatch!(target, T => winograd::Filter::new::<T>(inputs, outputs, taps));
        Filter { planes, target, inputs: padded(inputs as i64), outputs: padded(outputs as i64) }
    }

    /// Returns the convolution of `input`, which has the type that the filter was made for.
    pub fn convolve(&self, input: &Tensor) -> Tensor {
        let (input, size) = (input.contiguous(), input.size());
        assert_eq!(size[3], self.inputs);
        let mut output =
            Tensor::empty([size[0], size[1], size[2], self.outputs], (input.kind(), Device::Cpu));
        let shape = shape(&input, self.outputs);
        dispatch!(self.target, T => {
            winograd::convolve::<T>(shape, groups(elements(&input)), &self.planes, groups_mut(elements_mut(&mut output)))
        });
        output
    }
}

/// Returns the weight's gradient as float32 `[padded outputs, padded inputs, 3, 3]`, given the output's.
pub(super) fn grad_weight(input: &Tensor, grad: &Tensor) -> Tensor {
    grad_weight_on(TargetName::best(input.kind()), &input.contiguous(), &grad.contiguous())
}

fn grad_weight_on(target: TargetName, input: &Tensor, grad: &Tensor) -> Tensor {
    let shape = shape(input, grad.size()[3]);
    let filter = dispatch!(target, T => winograd::grad_filter::<T>(shape, groups(elements(input)), groups(elements(grad))));
    Tensor::from_slice(filter.as_flattened()).view([3, 3, input.size()[3], -1]).permute([3, 2, 0, 1])
}

fn shape(input: &Tensor, outputs: i64) -> Shape {
    let (rows, time, mel, inputs) = input.size4().expect("activations have four dimensions");
    let [rows, time, mel, inputs, outputs] = [rows, time, mel, inputs, outputs].map(|size| size as usize);
    Shape { rows, time, mel, input_groups: inputs / LANES, output_groups: outputs / LANES }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::testing::all_targets;
    use crate::random::Key;

    #[test]
    fn agrees_with_float64_at_every_remainder() {
        for ((kind, target), case) in all_targets().flat_map(|target| (0..24).map(move |case| (target, case)))
        {
            let draw = |name, range| 1 + (Key(case).named(name).0 % range) as i64;
            let (inputs, outputs) = (16 * draw("inputs", 5), 16 * draw("outputs", 5));
            let [rows, time, mel] = [draw("rows", 5), draw("time", 41), draw("mel", 13)];
            let random = |shape: [i64; 4]| Tensor::randn(shape, (Kind::Float, Device::Cpu));
            let [input, grad] =
                [inputs, outputs].map(|channels| random([rows, time, mel, channels]).to_kind(kind));
            let weight = random([outputs, inputs, 3, 3]);
            let ours = [
                Filter::for_target(&weight, target, false).convolve(&input),
                Filter::for_target(&weight, target, true).convolve(&grad),
                grad_weight_on(target, &input, &grad),
            ];

            let [input, weight] = [input, weight].map(|leaf| leaf.to_kind(Kind::Double).requires_grad_(true));
            let output =
                input.permute([0, 3, 1, 2]).conv2d(&weight, None::<Tensor>, 1, 1, 1, 1).permute([0, 2, 3, 1]);
            (&output * &grad).sum(None).backward();
            // A direct convolution in bfloat16 is 3e-3 from the exact one.
            let limit = if kind == Kind::Float { 1e-5 } else { 6e-3 };
            for (ours, exact) in ours.into_iter().zip([output, input.grad(), weight.grad()]) {
                let error = ((ours - &exact).norm() / exact.norm()).double_value(&[]);
                assert!(error < limit, "{target:?}: {error} at {:?} to {outputs}", input.size());
            }
        }
    }
}
