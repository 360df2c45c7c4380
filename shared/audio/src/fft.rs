//! The FFT magnitudes of several real frames at once, one frame in each SIMD lane.
//!
//! An FFT library vectorises within one transform, and spends much of its time moving values between lanes.
//! Here lanes never meet, so this is the textbook algorithm with vectors in place of numbers.

use std::f64::consts::TAU;

use pulp::Simd;

/// The real and imaginary parts of one number in each lane.
pub(crate) type Complex<S> = [<S as Simd>::f32s; 2];

/// A plan for frames of one even length. A frame's even and odd samples are the real and imaginary parts of a
/// complex signal of half that length.
#[derive(Clone)]
pub(crate) struct RealFft {
    passes: Vec<Pass>,
    /// Where the passes leave each bin of the complex transform, with bin 0 again at the end.
    places: Vec<usize>,
    /// What the odd samples' spectrum is turned by in each bin.
    delays: Vec<[f32; 2]>,
}

/// One step of decimation in frequency: it splits each block into `radix` shorter ones.
#[derive(Clone)]
struct Pass {
    block: usize,
    radix: usize,
    /// The `block` roots of unity.
    roots: Vec<[f32; 2]>,
}

impl RealFft {
    pub fn new(length: usize) -> Self {
        let half = length / 2;
        let mut passes = Vec::new();
        let mut block = half;
        while block > 1 {
            let radix =
                [4].into_iter().chain(2..block).find(|&radix| block.is_multiple_of(radix)).unwrap_or(block);
            passes.push(Pass { block, radix, roots: roots(block) });
            block /= radix;
        }
        let place = |bin: usize| {
            let digit = |(place, bin), pass: &Pass| {
                (place + bin % pass.radix * (pass.block / pass.radix), bin / pass.radix)
            };
            passes.iter().fold((0, bin), digit).0
        };
        Self { places: (0..=half).map(place).collect(), delays: roots(length), passes }
    }

    /// Writes **twice** the magnitude of each bin, from 0 to half the length. It overwrites `frame`, and needs a
    /// `scratch` of the same size.
    #[inline(always)]
    pub fn doubled_magnitudes<S: Simd>(
        &self,
        simd: S,
        frame: &mut [Complex<S>],
        scratch: &mut [Complex<S>],
        magnitudes: &mut [S::f32s],
    ) {
        let (first, later) = self.passes.split_first().expect("a frame has more than two samples");
        first.run(simd, frame, scratch);
        // Finishing one block before the next keeps it in the first-level cache.
        for block in frame.chunks_exact_mut(first.block / first.radix) {
            for pass in later {
                pass.run(simd, block, scratch);
            }
        }

        let half = frame.len();
        for bin in 0..=half / 2 {
            let ([a, b], [c, d]) = (frame[self.places[bin]], frame[self.places[half - bin]]);
            let even = [simd.add_f32s(a, c), simd.sub_f32s(b, d)];
            let odd = turn(simd, [simd.add_f32s(b, d), simd.sub_f32s(c, a)], self.delays[bin]);
            magnitudes[bin] = magnitude(simd, add(simd, even, odd));
            magnitudes[half - bin] = magnitude(simd, subtract(simd, even, odd));
        }
    }
}

impl Pass {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, blocks: &mut [Complex<S>], scratch: &mut [Complex<S>]) {
        if self.block == 4 {
            for block in blocks.as_chunks_mut().0 {
                *block = transform_four(simd, *block);
            }
            return;
        }
        for block in blocks.chunks_exact_mut(self.block) {
            match self.radix {
                4 => self.split_in_four(simd, block),
                radix => self.split(simd, block, &mut scratch[..radix]),
            }
        }
    }

    #[inline(always)]
    fn split_in_four<S: Simd>(&self, simd: S, block: &mut [Complex<S>]) {
        let quarter = self.block / 4;
        let (front, back) = block.split_at_mut(2 * quarter);
        let ((first, second), (third, fourth)) = (front.split_at_mut(quarter), back.split_at_mut(quarter));
        for (index, (((a, b), c), d)) in first.iter_mut().zip(second).zip(third).zip(fourth).enumerate() {
            let sums = transform_four(simd, [*a, *b, *c, *d]);
            *a = sums[0];
            *b = turn(simd, sums[1], self.roots[index]);
            *c = turn(simd, sums[2], self.roots[2 * index]);
            *d = turn(simd, sums[3], self.roots[3 * index]);
        }
    }

    /// For any radix, by the definition.
    #[inline(always)]
    fn split<S: Simd>(&self, simd: S, block: &mut [Complex<S>], inputs: &mut [Complex<S>]) {
        let stride = self.block / self.radix;
        for index in 0..stride {
            for (part, input) in inputs.iter_mut().enumerate() {
                *input = block[index + part * stride];
            }
            for part in 0..self.radix {
                let (mut sum, mut root) = (inputs[0], 0);
                for &input in &inputs[1..] {
                    root += part * stride;
                    root -= if root < self.block { 0 } else { self.block };
                    sum = add(simd, sum, turn(simd, input, self.roots[root]));
                }
                block[index + part * stride] = turn(simd, sum, self.roots[index * part]);
            }
        }
    }
}

fn roots(count: usize) -> Vec<[f32; 2]> {
    let angles = (0..count).map(|index| -TAU * index as f64 / count as f64);
    angles.map(|angle| [angle.cos() as f32, angle.sin() as f32]).collect()
}

#[inline(always)]
fn transform_four<S: Simd>(simd: S, [a, b, c, d]: [Complex<S>; 4]) -> [Complex<S>; 4] {
    let (evens, odds) = (add(simd, a, c), add(simd, b, d));
    let ([p, q], [r, s]) = (subtract(simd, a, c), subtract(simd, b, d));
    [
        add(simd, evens, odds),
        [simd.add_f32s(p, s), simd.sub_f32s(q, r)],
        subtract(simd, evens, odds),
        [simd.sub_f32s(p, s), simd.add_f32s(q, r)],
    ]
}

#[inline(always)]
fn add<S: Simd>(simd: S, a: Complex<S>, b: Complex<S>) -> Complex<S> {
    [simd.add_f32s(a[0], b[0]), simd.add_f32s(a[1], b[1])]
}

#[inline(always)]
fn subtract<S: Simd>(simd: S, a: Complex<S>, b: Complex<S>) -> Complex<S> {
    [simd.sub_f32s(a[0], b[0]), simd.sub_f32s(a[1], b[1])]
}

/// Multiplies every lane by one root of unity.
#[inline(always)]
fn turn<S: Simd>(simd: S, [real, imaginary]: Complex<S>, [cos, sin]: [f32; 2]) -> Complex<S> {
    let (cos, sin) = (simd.splat_f32s(cos), simd.splat_f32s(sin));
    [
        simd.negate_mul_add_e_f32s(imaginary, sin, simd.mul_f32s(real, cos)),
        simd.mul_add_e_f32s(real, sin, simd.mul_f32s(imaginary, cos)),
    ]
}

#[inline(always)]
fn magnitude<S: Simd>(simd: S, [real, imaginary]: Complex<S>) -> S::f32s {
    simd.sqrt_f32s(simd.mul_add_e_f32s(real, real, simd.mul_f32s(imaginary, imaginary)))
}
