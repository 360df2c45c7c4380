//! The one counter-based function behind every random draw. `cuda/dropout.cu` has its CUDA twin.

/// A position in a tree of random numbers. Nothing is consumed, so a draw depends only on its path from the seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u64);

impl Key {
    /// The `counter`th output of SplitMix64 from this state: both a random word and the root of a subtree.
    #[inline(always)]
    pub fn at(self, counter: u64) -> Key {
        let mut z = self.0.wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        Key(z ^ (z >> 31))
    }

    /// The subtree of a name, which is hashed by FNV-1a.
    pub fn named(self, name: &str) -> Key {
        self.at(Key::of_text(name).0)
    }

    /// The FNV-1a hash of `text`.
    pub fn of_text(text: &str) -> Key {
        Key(text
            .bytes()
            .fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)))
    }

    /// Uniform in (0, 1).
    pub fn uniform(self) -> f64 {
        ((self.0 >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// A uniformly drawn order of `0..len`.
    pub fn permutation(self, len: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..len).collect();
        order.sort_by_cached_key(|&index| self.at(index as u64).0);
        order
    }
}
