//! The functions in `shim/`.

use std::ffi::{CStr, c_char, c_void};

use torch_sys::C_tensor;

use crate::group::Member;

/// Null, or the message of a C++ exception.
#[must_use]
#[repr(transparent)]
pub struct Failure(*const c_char);

impl Failure {
    #[track_caller]
    pub fn check(self) {
        if let Some(message) = self.message() {
            panic!("{message}");
        }
    }

    /// Like [`Failure::check`], with `context` before the message.
    #[track_caller]
    pub fn check_with(self, context: &str) {
        if let Some(message) = self.message() {
            panic!("{context}: {message}");
        }
    }

    fn message(self) -> Option<String> {
        // SAFETY: the shim keeps the message until this thread's next failure.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into())
    }
}

unsafe extern "C" {
    pub safe fn sedcoord_configure() -> Failure;
    pub fn sedcoord_parallel_for(
        count: i64,
        body: extern "C" fn(*const c_void, i64),
        context: *const c_void,
    ) -> Failure;
    pub fn sedcoord_convolution_backward(
        grad: *const C_tensor,
        input: *const C_tensor,
        weight: *const C_tensor,
        grad_input: *mut C_tensor,
        grad_weight: *mut C_tensor,
    ) -> Failure;

    pub fn sedcoord_pack_linear(weight: *const C_tensor, usual_rows: i64, packed: *mut C_tensor) -> Failure;
    pub fn sedcoord_packed_linear(
        input: *const C_tensor,
        packed: *const C_tensor,
        bias: *const C_tensor,
        gelu: bool,
        output: *mut C_tensor,
    ) -> Failure;
    pub fn sedcoord_pack_convolution(
        weight: *const C_tensor,
        usual_input: *const C_tensor,
        packed: *mut C_tensor,
    ) -> Failure;
    pub fn sedcoord_packed_convolution_relu(
        input: *const C_tensor,
        packed: *const C_tensor,
        bias: *const C_tensor,
        output: *mut C_tensor,
    ) -> Failure;

    pub fn sedcoord_group_gloo(member: &Member, group: &mut *mut c_void) -> Failure;
    pub fn sedcoord_group_nccl(member: &Member, group: &mut *mut c_void) -> Failure;
    pub fn sedcoord_group_sum(group: *mut c_void, tensor: *mut C_tensor) -> Failure;
    pub fn sedcoord_group_free(group: *mut c_void) -> Failure;

    pub safe fn sedcoord_stream_new(urgent: bool, id: &mut i64) -> Failure;
    pub safe fn sedcoord_stream_current(id: &mut i64, handle: &mut *mut c_void) -> Failure;
    pub safe fn sedcoord_stream_use(id: i64) -> Failure;
    pub safe fn sedcoord_stream_wait(waiter: i64, awaited: i64) -> Failure;
    pub safe fn sedcoord_graph_begin(graph: &mut *mut c_void) -> Failure;
    pub fn sedcoord_graph_end(graph: *mut c_void) -> Failure;
    pub fn sedcoord_graph_replay(graph: *mut c_void) -> Failure;
    pub fn sedcoord_graph_free(graph: *mut c_void) -> Failure;
    pub safe fn sedcoord_peak_device_bytes(bytes: &mut i64) -> Failure;
}
