//! Dropout masks, a bit for each element.

use std::ops::Range;

use tch::{Device, Kind, Tensor};

use crate::cpu::simd::{Target, TargetName, Vector, dispatch};
use crate::random::Key;
use crate::tensor::address;
use crate::{cpu, cuda, elements_mut};

/// The keep probability is rounded to this many binary places, and each place costs one random word.
pub(crate) const PLACES: u32 = 16;

/// Which elements survive. Element `i` of a row is bit `i % 64` of its word `i / 64`.
pub struct Mask {
    /// Int64 `[rows, words]`.
    pub bits: Tensor,
    /// What survivors are multiplied by.
    pub scale: f64,
}

impl Mask {
    /// Draws, on the device of `key` (one int64), the mask of the given rows of a batch. `site` tells apart the
    /// masks drawn from one key. A row's mask does not depend on which other rows are drawn.
    pub fn draw(key: &Tensor, site: u64, rows: Range<i64>, elements_per_row: i64, probability: f64) -> Mask {
        let whole = 1u32 << PLACES;
        let keep = (((1.0 - probability) * f64::from(whole)).round() as u32).clamp(1, whole - 1);
        let device = key.device();
        let words = (elements_per_row + 63) / 64;
        let mut bits = Tensor::empty([rows.end - rows.start, words], (Kind::Int64, device));
        if device == Device::Cpu {
            let site = Key(key.int64_value(&[0]) as u64).at(site);
            cpu::for_each_chunk(elements_mut::<i64>(&mut bits), words as usize, |row, words| {
                let key = site.at(rows.start as u64 + row as u64);
                dispatch!(TargetName::best(Kind::Float), T => fill_row::<<T as Target>::Vector>(key, keep, words));
            });
        } else {
            let args = cuda::dropout::Args {
                key: address(key, device, Kind::Int64, &[1]),
                bits: bits.data_ptr().cast(),
                site,
                first_row: rows.start as u32,
                rows: (rows.end - rows.start) as u32,
                words: words as u32,
                keep,
            };
            // SAFETY: the key was checked, and `bits` was made to this size.
            unsafe { cuda::dropout::draw(&args) };
        }
        Mask { bits, scale: f64::from(whole) / f64::from(keep) }
    }
}

/// Goes through the binary places of `keep` from the last: OR with a fair word takes a bit's probability from p to
/// (1 + p) / 2, and AND takes it to p / 2. So a half needs one word.
fn fill_row<V: Vector>(row: Key, keep: u32, words: &mut [i64]) {
    words.fill(0);
    V::vectorize(
        #[inline(always)]
        move || {
            for place in keep.trailing_zeros()..PLACES {
                for (index, word) in words.iter_mut().enumerate() {
                    let fair = row.at(index as u64 * u64::from(PLACES) + u64::from(place)).0 as i64;
                    *word = if keep >> place & 1 == 1 { *word | fair } else { *word & fair };
                }
            }
        },
    );
}
