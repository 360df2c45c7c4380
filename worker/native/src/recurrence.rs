//! The serial part of one GRU layer, which has two directions, or on a CPU also one.
//! The products over all frames at once are the caller's.
//!
//! Gates are in the order reset, update, new; direction 0 runs forward in time.

use std::ffi::c_void;
use std::ptr::null_mut;

use tch::{Device, Kind, Tensor};

use crate::cpu::simd::{TargetName, dispatch};
use crate::tensor::address;
use crate::{cpu, cuda};

/// A layer's float32 tensors.
pub struct Recurrence {
    /// `[directions, 3 hidden, hidden]`.
    pub weight: Tensor,
    /// `[directions, 3 hidden]`, as is `hidden_bias`.
    pub input_bias: Tensor,
    pub hidden_bias: Tensor,
    /// The type of the activations: bfloat16, or on a CPU also float32.
    pub kind: Kind,
}

/// What a forward pass keeps for the backward pass.
pub struct Trace {
    /// `[directions, rows × frames, hidden]`: the state that each frame started from.
    pub previous: Tensor,
    /// The gates' values, in a layout of the kernel's choosing.
    gates: Tensor,
    rows: i64,
    frames: i64,
}

/// The gradients of the gates' two terms.
pub struct GateGrads {
    /// Of the projected input, `[rows × frames, directions × 3 hidden]`.
    pub input: Tensor,
    /// Of the projected state, `[directions, rows × frames, 3 hidden]`.
    pub hidden: Tensor,
}

/// Mirrored by `Args` in `cuda/recurrence.cu`. What a pass does not use is null.
#[repr(C)]
pub(crate) struct Args {
    pub weight: *const f32,
    pub input_bias: *const f32,
    pub hidden_bias: *const f32,
    /// The projected input, or its gradient.
    pub projected: *mut c_void,
    /// The output, or its gradient.
    pub output: *mut c_void,
    pub previous: *mut c_void,
    pub gates: *mut c_void,
    pub grad_hidden: *mut c_void,
    pub grad_input_bias: *mut f32,
    pub grad_hidden_bias: *mut f32,
    pub rows: u32,
    pub frames: u32,
}

impl Recurrence {
    /// Whether the kernels of `device` handle this size.
    pub fn supports(device: Device, hidden: i64) -> bool {
        device == Device::Cpu || cuda::recurrence::supports(hidden)
    }

    /// From the projected input `[rows, frames, directions × 3 hidden]`, without its bias, to the output
    /// `[rows, frames, directions × hidden]`.
    pub fn forward(&self, projected: &Tensor, traced: bool) -> (Tensor, Option<Trace>) {
        let (rows, frames, _) = projected.size3().expect("the projected input has three dimensions");
        let (device, hidden, directions) = (self.weight.device(), self.hidden(), self.directions());
        let options = self.options();
        let output = Tensor::empty([rows, frames, directions * hidden], options);
        let (gates_len, gates_kind) = match device {
            Device::Cpu => (cpu::recurrence::gates_len(directions, rows, frames, hidden), Kind::Float),
            _ => (cuda::recurrence::gates_len(rows, frames, hidden), self.kind),
        };
        let trace = traced.then(|| Trace {
            previous: Tensor::empty([directions, rows * frames, hidden], options),
            gates: Tensor::empty([gates_len], (gates_kind, device)),
            rows,
            frames,
        });
        let args = Args {
            projected: address(projected, device, options.0, &[rows, frames, directions * 3 * hidden]),
            output: output.data_ptr(),
            ..self.args(rows, frames, trace.as_ref())
        };
        // SAFETY: every address in `args` has the size that the kernels assume, and outlives the call.
        unsafe {
            match device {
                Device::Cpu => {
                    dispatch!(TargetName::best(self.kind), T => cpu::recurrence::forward::<T>(self.cpu_layer(), &args))
                }
                _ => cuda::recurrence::run(c"forward", hidden, &args),
            }
        }
        (output, trace)
    }

    /// Goes back through `trace`, and adds to the gradients of the input and hidden biases.
    pub fn backward(&self, trace: &Trace, grad_output: &Tensor, grad_biases: [&Tensor; 2]) -> GateGrads {
        let (device, hidden, rows, frames) = (self.weight.device(), self.hidden(), trace.rows, trace.frames);
        let (options, directions) = (self.options(), self.directions());
        address::<c_void>(&trace.previous, device, options.0, &[directions, rows * frames, hidden]);
        let grads = GateGrads {
            input: Tensor::empty([rows * frames, directions * 3 * hidden], options),
            hidden: Tensor::empty([directions, rows * frames, 3 * hidden], options),
        };
        let args = Args {
            projected: grads.input.data_ptr(),
            output: address(grad_output, device, options.0, &[rows, frames, directions * hidden]),
            grad_hidden: grads.hidden.data_ptr(),
            grad_input_bias: self.bias_address(grad_biases[0]),
            grad_hidden_bias: self.bias_address(grad_biases[1]),
            ..self.args(rows, frames, Some(trace))
        };
        // SAFETY: as in `forward`.
        unsafe {
            match device {
                Device::Cpu => {
                    dispatch!(TargetName::best(self.kind), T => cpu::recurrence::backward::<T>(self.cpu_layer(), &args))
                }
                _ => cuda::recurrence::run(c"backward", hidden, &args),
            }
        }
        grads
    }

    fn options(&self) -> (Kind, Device) {
        let device = self.weight.device();
        let suits_gpu = self.kind == Kind::BFloat16 && self.directions() == 2;
        assert!(device == Device::Cpu || suits_gpu, "a GPU's GRU kernels take bfloat16 and two directions");
        (self.kind, device)
    }

    fn cpu_layer(&self) -> cpu::recurrence::Layer {
        cpu::recurrence::Layer { directions: self.directions() as usize, hidden: self.hidden() as usize }
    }

    fn directions(&self) -> i64 {
        self.weight.size()[0]
    }

    fn hidden(&self) -> i64 {
        self.weight.size()[2]
    }

    fn bias_address(&self, bias: &Tensor) -> *mut f32 {
        address(bias, self.weight.device(), Kind::Float, &[self.directions(), 3 * self.hidden()])
    }

    fn args(&self, rows: i64, frames: i64, trace: Option<&Trace>) -> Args {
        let hidden = self.hidden();
        Args {
            weight: address(
                &self.weight,
                self.weight.device(),
                Kind::Float,
                &[self.directions(), 3 * hidden, hidden],
            ),
            input_bias: self.bias_address(&self.input_bias),
            hidden_bias: self.bias_address(&self.hidden_bias),
            projected: null_mut(),
            output: null_mut(),
            previous: trace.map_or(null_mut(), |trace| trace.previous.data_ptr()),
            gates: trace.map_or(null_mut(), |trace| trace.gates.data_ptr()),
            grad_hidden: null_mut(),
            grad_input_bias: null_mut(),
            grad_hidden_bias: null_mut(),
            rows: rows as u32,
            frames: frames as u32,
        }
    }
}
