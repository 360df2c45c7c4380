//! The batch norm's constants for each channel of a block.

use super::{view, view_mut};
use crate::gate::{Args, Shape};

/// Output = source × `scale` + `shift`. Padding channels have zeros.
pub struct Norm {
    pub mean: Vec<f32>,
    variance: Vec<f32>,
    pub inverse_deviation: Vec<f32>,
    pub scale: Vec<f32>,
    pub shift: Vec<f32>,
}

/// The source's gradient is `of_grad` × the gradient of the norm's output + `of_source` × source + `constant`.
pub struct NormBackward {
    pub of_grad: Vec<f32>,
    pub of_source: Vec<f32>,
    pub constant: Vec<f32>,
}

fn per_channel(shape: Shape, value: impl Fn(usize) -> f32) -> Vec<f32> {
    (0..shape.padded()).map(|channel| if channel < shape.channels { value(channel) } else { 0.0 }).collect()
}

impl Norm {
    /// From the batch's sums if `args` has them, else from the running statistics.
    ///
    /// # Safety
    /// `args` must be valid for `shape`, here and below.
    pub unsafe fn new(shape: Shape, args: &Args) -> Norm {
        // SAFETY: by the caller's promise.
        let [bias, running_mean, running_var, norm_weight, norm_bias] = [
            args.convolution_bias,
            args.running_mean,
            args.running_var,
            args.weights.norm_weight,
            args.weights.norm_bias,
        ]
        .map(|start| unsafe { view::<f32>(start, 0, shape.channels) });
        let (mean, variance) = if args.sums.is_null() {
            (per_channel(shape, |c| running_mean[c] - bias[c]), per_channel(shape, |c| running_var[c]))
        } else {
            // SAFETY: by the caller's promise.
            let (sums, squares) =
                unsafe { view::<f64>(args.sums, 0, 2 * shape.padded()) }.split_at(shape.padded());
            let variance = |c: usize| (squares[c] / args.count - (sums[c] / args.count).powi(2)).max(0.0);
            (
                per_channel(shape, |c| (sums[c] / args.count) as f32),
                per_channel(shape, |c| variance(c) as f32),
            )
        };
        let inverse_deviation = per_channel(shape, |c| (variance[c] + args.eps).sqrt().recip());
        let scale = per_channel(shape, |c| norm_weight[c] * inverse_deviation[c]);
        let shift = per_channel(shape, |c| norm_bias[c] - mean[c] * scale[c]);
        Norm { mean, variance, inverse_deviation, scale, shift }
    }

    /// Moves the running statistics towards the batch's.
    pub unsafe fn update_running(&self, shape: Shape, args: &Args) {
        let correction = (args.count / (args.count - 1.0).max(1.0)) as f32;
        // SAFETY: by the caller's promise.
        let ([mean, variance], bias) = unsafe {
            let running =
                [args.running_mean, args.running_var].map(|start| view_mut::<f32>(start, 0, shape.channels));
            (running, view::<f32>(args.convolution_bias, 0, shape.channels))
        };
        for channel in 0..shape.channels {
            mean[channel] += args.momentum * (self.mean[channel] + bias[channel] - mean[channel]);
            variance[channel] += args.momentum * (self.variance[channel] * correction - variance[channel]);
        }
    }

    pub unsafe fn backward(&self, shape: Shape, args: &Args) -> NormBackward {
        // SAFETY: by the caller's promise.
        let sums = unsafe { view::<f64>(args.grad_sums, 0, 2 * shape.padded()) };
        let mean = |index: usize| (sums[index] / args.count) as f32;
        let of_source =
            per_channel(shape, |c| -self.scale[c] * self.inverse_deviation[c] * mean(shape.padded() + c));
        let constant = per_channel(shape, |c| -self.scale[c] * mean(c) - of_source[c] * self.mean[c]);
        NormBackward { of_grad: self.scale.clone(), of_source, constant }
    }
}
