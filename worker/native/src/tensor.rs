//! Checked access to a tensor's memory.

use tch::{Device, Kind, Tensor};

/// What a tensor can hold. `tch`'s own trait gives bfloat16 the kind of float16.
///
/// # Safety
/// The type must be laid out as an element of that kind is, and any bits must be valid for it.
pub unsafe trait Element {
    /// Of a tensor of this type.
    const KIND: Kind;
}

macro_rules! elements_of_kinds {
    ($($type:ty: $kind:ident),*) => {
        // SAFETY: these are libtorch's own types.
        $(unsafe impl Element for $type { const KIND: Kind = Kind::$kind; })*
    };
}
elements_of_kinds!(u8: Uint8, i64: Int64, f32: Float, half::bf16: BFloat16);

/// The address of `tensor`, once it is known to be exactly what a kernel will assume.
#[track_caller]
pub(crate) fn address<T>(tensor: &Tensor, device: Device, kind: Kind, shape: &[i64]) -> *mut T {
    assert_eq!((tensor.device(), tensor.kind(), tensor.size().as_slice()), (device, kind, shape));
    assert!(tensor.is_contiguous(), "a kernel was given a strided tensor");
    tensor.data_ptr().cast()
}

/// The elements of a contiguous, non-empty CPU tensor.
pub fn elements<T: Element>(tensor: &Tensor) -> &[T] {
    let start = address(tensor, Device::Cpu, T::KIND, &tensor.size());
    // SAFETY: `address` checked the type and the layout, and the borrow keeps the storage alive.
    unsafe { std::slice::from_raw_parts(start, tensor.numel()) }
}

/// Like [`elements`]. No other view of the storage may be used while the slice lives.
pub fn elements_mut<T: Element>(tensor: &mut Tensor) -> &mut [T] {
    let start = address(tensor, Device::Cpu, T::KIND, &tensor.size());
    // SAFETY: as in `elements`.
    unsafe { std::slice::from_raw_parts_mut(start, tensor.numel()) }
}
