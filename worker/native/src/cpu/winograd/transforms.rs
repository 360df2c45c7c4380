//! The linear maps into Winograd's planes and out of them, along one axis.
//!
//! Each takes and returns [`MAX_SPAN`] vectors, of which the last ones may be unused.

use crate::cpu::simd::Vector;

/// The most inputs that a tile reads along one axis.
pub const MAX_SPAN: usize = 6;

pub type Line<V> = [V; MAX_SPAN];

#[derive(Clone, Copy)]
pub enum Transform {
    /// From a tile's inputs, with their border, to the planes.
    Input,
    /// From the three taps to the planes.
    Filter,
    /// From the planes to a tile's outputs.
    Output,
    /// The transpose of `Output`.
    GradOutput,
    /// The transpose of `Filter`.
    GradFilter,
}

impl Transform {
    /// Returns how many values it reads and how many it writes, for tiles of `tile` outputs.
    #[inline(always)]
    fn sizes(self, tile: usize) -> (usize, usize) {
        let span = tile + 2;
        match self {
            Transform::Input => (span, span),
            Transform::Filter => (3, span),
            Transform::Output => (span, tile),
            Transform::GradOutput => (tile, span),
            Transform::GradFilter => (span, 3),
        }
    }

    /// Applies it along both axes of a tile of `[height, width]` outputs. `load` and `store` get a row and a column.
    #[inline(always)]
    pub fn apply<V: Vector>(
        self,
        [height, width]: [usize; 2],
        load: impl Fn(usize, usize) -> V,
        mut store: impl FnMut(usize, usize, V),
    ) {
        let ((rows_in, rows_out), (columns_in, columns_out)) = (self.sizes(height), self.sizes(width));
        let mut half = [[V::zero(); MAX_SPAN]; MAX_SPAN];
        unrolled(
            columns_in,
            #[inline(always)]
            |column| {
                let mut line = [V::zero(); MAX_SPAN];
                for (row, value) in line[..rows_in].iter_mut().enumerate() {
                    *value = load(row, column);
                }
                for (half, value) in half.iter_mut().zip(self.along_axis(height, line)) {
                    half[column] = value;
                }
            },
        );
        unrolled(
            rows_out,
            #[inline(always)]
            |row| {
                for (column, &value) in self.along_axis(width, half[row])[..columns_out].iter().enumerate() {
                    store(row, column, value);
                }
            },
        );
    }

    #[inline(always)]
    fn along_axis<V: Vector>(self, tile: usize, line: Line<V>) -> Line<V> {
        if tile == 2 { self.for_two(line) } else { self.for_four(line) }
    }

    /// F(2, 3) interpolates at 0, ±1 and infinity.
    #[inline(always)]
    fn for_two<V: Vector>(self, [a, b, c, d, ..]: Line<V>) -> Line<V> {
        let (zero, half) = (V::zero(), V::splat(0.5));
        match self {
            Transform::Input => [a - c, b + c, c - b, d - b, zero, zero],
            Transform::Filter => [a, (a + c + b) * half, (a + c - b) * half, c, zero, zero],
            Transform::Output => [a + b + c, b - c + d, zero, zero, zero, zero],
            Transform::GradOutput => [a, a + b, a - b, b, zero, zero],
            Transform::GradFilter => {
                [(b + c).mul_add(half, a), (b - c) * half, (b + c).mul_add(half, d), zero, zero, zero]
            }
        }
    }

    /// F(4, 3) interpolates at 0, ±P, ±Q and infinity. These points lose half as many digits as the usual 1 and 2.
    #[inline(always)]
    fn for_four<V: Vector>(self, [a, b, c, d, e, f]: Line<V>) -> Line<V> {
        const P: f32 = 0.625;
        const Q: f32 = 1.5;
        const PP: f32 = P * P;
        const QQ: f32 = Q * Q;
        // These scale the filter's values at 0, ±P and ±Q.
        const AT_0: f32 = 1.0 / (PP * QQ);
        const AT_P: f32 = 0.5 / (PP * (PP - QQ));
        const AT_Q: f32 = 0.5 / (QQ * (QQ - PP));
        #[inline(always)]
        fn add<V: Vector>(term: V, factor: f32, values: V) -> V {
            values.mul_add(V::splat(factor), term)
        }
        let zero = V::zero();
        match self {
            Transform::Input => {
                let (even_p, odd_p) = (add(e, -QQ, c), add(d, -QQ, b));
                let (even_q, odd_q) = (add(e, -PP, c), add(d, -PP, b));
                [
                    add(add(e, -PP - QQ, c), PP * QQ, a),
                    add(even_p, P, odd_p),
                    add(even_p, -P, odd_p),
                    add(even_q, Q, odd_q),
                    add(even_q, -Q, odd_q),
                    add(add(f, -PP - QQ, d), PP * QQ, b),
                ]
            }
            Transform::Filter => {
                let (even_p, even_q) = (add(a, PP, c) * V::splat(AT_P), add(a, QQ, c) * V::splat(AT_Q));
                [
                    a * V::splat(AT_0),
                    add(even_p, P * AT_P, b),
                    add(even_p, -P * AT_P, b),
                    add(even_q, Q * AT_Q, b),
                    add(even_q, -Q * AT_Q, b),
                    c,
                ]
            }
            Transform::Output => [
                a + (b + c) + (d + e),
                add((b - c) * V::splat(P), Q, d - e),
                add((b + c) * V::splat(PP), QQ, d + e),
                add(add(f, PP * P, b - c), QQ * Q, d - e),
                zero,
                zero,
            ],
            Transform::GradOutput => {
                let (even_p, odd_p) = (add(a, PP, c), add(b, PP, d));
                let (even_q, odd_q) = (add(a, QQ, c), add(b, QQ, d));
                [
                    a,
                    add(even_p, P, odd_p),
                    add(even_p, -P, odd_p),
                    add(even_q, Q, odd_q),
                    add(even_q, -Q, odd_q),
                    d,
                ]
            }
            Transform::GradFilter => [
                add(add(a * V::splat(AT_0), AT_P, b + c), AT_Q, d + e),
                add((b - c) * V::splat(P * AT_P), Q * AT_Q, d - e),
                add(add(f, PP * AT_P, b + c), QQ * AT_Q, d + e),
                zero,
                zero,
                zero,
            ],
        }
    }
}

/// Calls `body` with each of `0..count` without a loop, so that a tile's values can stay in registers.
#[inline(always)]
fn unrolled(count: usize, mut body: impl FnMut(usize)) {
    macro_rules! call {
        ($($index:literal)*) => { $(if $index < count { body($index) })* };
    }
    call!(0 1 2 3 4 5);
}
