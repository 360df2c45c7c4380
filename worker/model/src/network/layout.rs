//! Where each of the network's tensors lives in a flat buffer, and how it starts.

use sedcoord_native::random::Key;
use tch::Tensor;

/// Tensors start on multiples of this many values, so that kernels can use their widest accesses.
const ALIGNMENT: i64 = 16;

/// A tensor's place in any buffer of its [`Layout`]: the values, their gradients or Adam's moments.
#[derive(Clone)]
pub struct Slot {
    offset: i64,
    shape: Vec<i64>,
}

impl Slot {
    /// The view of `buffer`.
    pub fn of(&self, buffer: &Tensor) -> Tensor {
        buffer.narrow(0, self.offset, self.len()).view(self.shape.as_slice())
    }

    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    pub fn len(&self) -> i64 {
        self.shape.iter().product()
    }
}

#[derive(Clone, Copy)]
pub enum Start {
    Constant(f32),
    /// Uniform within ±1/√fan_in.
    FanIn(i64),
}

#[derive(Default)]
pub struct Layout {
    entries: Vec<(String, Slot, Start)>,
    len: i64,
}

impl Layout {
    pub fn add(&mut self, name: String, shape: &[i64], start: Start) -> Slot {
        Slot { shape: shape.to_vec(), ..self.add_stacked([name], shape, start) }
    }

    /// Tensors of one shape side by side, as one slot with a first dimension of `N`, so that one product serves all.
    pub fn add_stacked<const N: usize>(&mut self, names: [String; N], shape: &[i64], start: Start) -> Slot {
        let stack = Slot { offset: self.len, shape: [&[N as i64], shape].concat() };
        for name in names {
            let slot = Slot { offset: self.len, shape: shape.to_vec() };
            self.len += slot.len();
            self.entries.push((name, slot, start));
        }
        self.len += -self.len & (ALIGNMENT - 1);
        stack
    }

    /// The recipe's name of each tensor, with its view of `buffer`.
    pub fn named<'a>(&'a self, buffer: &'a Tensor) -> impl Iterator<Item = (&'a str, Tensor)> {
        self.entries.iter().map(move |(name, slot, _)| (name.as_str(), slot.of(buffer)))
    }

    /// A new buffer. A tensor's values depend only on `key`, its name and its shape.
    pub fn start(&self, key: Key) -> Tensor {
        let mut buffer = vec![0.0; self.len as usize];
        for (name, slot, start) in &self.entries {
            let key = key.named(name);
            for (index, value) in (0..).zip(&mut buffer[slot.offset as usize..][..slot.len() as usize]) {
                *value = match *start {
                    Start::Constant(constant) => constant,
                    Start::FanIn(fan_in) => {
                        ((2.0 * key.at(index).uniform() - 1.0) / (fan_in as f64).sqrt()) as f32
                    }
                };
            }
        }
        Tensor::from_slice(&buffer)
    }
}
