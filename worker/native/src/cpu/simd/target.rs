//! Chooses the instruction set and the number types that kernels run with.
//!
//! The choice depends only on the CPU and the activations' type, so that a job repeats bit for bit on one kind of CPU
//! with one number of threads.

use tch::Kind;

use super::{Float, Vector};

/// The types that a kernel is compiled for.
pub trait Target: 'static {
    type Vector: Vector;
    /// The type of the activations in tensors.
    type Stored: Float;
    /// The type of a matrix multiplication's operands. Its sums are float32.
    type Operand: Float;
}

impl<V: Vector, Stored: Float, Operand: Float> Target for (V, Stored, Operand) {
    type Vector = V;
    type Stored = Stored;
    type Operand = Operand;
}

/// Names a [`Target`] at run time. [`dispatch`] turns it into the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetName {
    /// Bfloat16 dot products do twice the work of float32's on AMD's CPUs, and about half of it on Intel's.
    Avx512Bf16Dot,
    Avx512Bf16,
    Avx512,
    Avx2,
    /// This is slow, and lets any CPU test the bfloat16 kernels.
    PortableBf16Dot,
    Portable,
}

impl TargetName {
    /// Returns the fastest target that this CPU has for activations of `kind`.
    pub fn best(kind: Kind) -> TargetName {
        #[cfg(test)]
        if let Some(name) = crate::cpu::testing::FORCED.get() {
            return name;
        }
        let is_fast = |&name: &TargetName| name != TargetName::Avx512Bf16Dot || *x86::IS_AMD;
        Self::supported(kind).find(is_fast).unwrap_or_else(|| panic!("there is no CPU kernel for {kind:?}"))
    }

    pub fn supported(kind: Kind) -> impl Iterator<Item = TargetName> {
        use TargetName::*;
        let candidates: &[TargetName] = match kind {
            Kind::BFloat16 => &[Avx512Bf16Dot, Avx512Bf16, PortableBf16Dot],
            Kind::Float => &[Avx512, Avx2, Portable],
            _ => &[],
        };
        candidates.iter().copied().filter(|name| name.is_supported())
    }

    pub fn is_supported(self) -> bool {
        matches!(self, TargetName::Portable | TargetName::PortableBf16Dot) || x86::supports(self)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::sync::LazyLock;

    use super::TargetName;

    /// The vendor is read once, because a virtual machine traps every `cpuid`.
    pub static IS_AMD: LazyLock<bool> =
        LazyLock::new(|| std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth");

    pub fn supports(name: TargetName) -> bool {
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        let avx2 = has!("avx2", "fma", "bmi1", "bmi2");
        let avx512 = avx2 && has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
        match name {
            TargetName::Avx2 => avx2,
            TargetName::Avx512 => avx512,
            _ => avx512 && has!("avx512bf16"),
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod x86 {
    pub static IS_AMD: &bool = &false;

    pub fn supports(_: super::TargetName) -> bool {
        false
    }
}

/// The type behind each [`TargetName`].
pub mod targets {
    use half::bf16;

    use super::super::portable;
    #[cfg(target_arch = "x86_64")]
    use super::super::{avx2, avx512};

    #[cfg(target_arch = "x86_64")]
    pub type Avx512Bf16Dot = (avx512::Avx512<true>, bf16, bf16);
    #[cfg(target_arch = "x86_64")]
    pub type Avx512Bf16 = (avx512::Avx512<true>, bf16, f32);
    #[cfg(target_arch = "x86_64")]
    pub type Avx512 = (avx512::Avx512<false>, f32, f32);
    #[cfg(target_arch = "x86_64")]
    pub type Avx2 = (avx2::Avx2, f32, f32);
    pub type PortableBf16Dot = (portable::Portable, bf16, bf16);
    pub type Portable = (portable::Portable, f32, f32);
}

/// `dispatch!(name, T => body)` evaluates `body` with `T` as the [`Target`] that `name` stands for.
macro_rules! dispatch {
    ($name:expr, $target:ident => $body:expr) => {
        $crate::cpu::simd::dispatch!(@arms $name, $target, $body, [Avx512Bf16Dot Avx512Bf16 Avx512 Avx2], [PortableBf16Dot Portable])
    };
    (@arms $name:expr, $target:ident, $body:expr, [$($x86:ident)*], [$($portable:ident)*]) => {{
        let name: $crate::cpu::simd::TargetName = $name;
        assert!(name.is_supported());
        match name {
            $(#[cfg(target_arch = "x86_64")]
            $crate::cpu::simd::TargetName::$x86 => {
                type $target = $crate::cpu::simd::targets::$x86;
                $body
            })*
            $($crate::cpu::simd::TargetName::$portable => {
                type $target = $crate::cpu::simd::targets::$portable;
                $body
            })*
            #[cfg(not(target_arch = "x86_64"))]
            _ => unreachable!("it is not supported"),
        }
    }};
}
pub(crate) use dispatch;
