//! From an extractor's output to what the network reads.

use sedcoord_sweep::Fusion;
use tch::{Kind, Tensor};

/// What an extractor gives for one window, and how the network takes it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EmbeddingShape {
    /// How it joins the convolution blocks' output.
    pub fusion: Fusion,
    /// Values in a vector.
    pub width: usize,
    /// Vectors in the sequence; 1 for a global embedding.
    pub steps: usize,
}

impl EmbeddingShape {
    /// The `[steps, width]` of one window after [`aligned`], for a network with `frames` output frames.
    pub fn aligned_size(&self, frames: usize) -> [usize; 2] {
        match self.fusion {
            Fusion::Global | Fusion::Frame => [self.steps, self.width],
            Fusion::Pool1d | Fusion::Interpolate => [frames, self.width],
        }
    }
}

/// Takes `[rows, width]` for [`Fusion::Global`], and else `[rows, width, steps]`, to `[rows, steps, width]` with the
/// steps that `fusion` reads. This part of a fusion has no weights, so it is done once, before the cache.
pub fn aligned(embeddings: &Tensor, fusion: Fusion, frames: usize) -> Tensor {
    let frames = frames as i64;
    let by_step = match fusion {
        Fusion::Global => embeddings.unsqueeze(2),
        Fusion::Frame => embeddings.shallow_clone(),
        Fusion::Pool1d => embeddings.to_kind(Kind::Float).adaptive_avg_pool1d(frames),
        Fusion::Interpolate => {
            let doubled_centres =
                Tensor::arange_start_step(1, 2 * frames, 2, (Kind::Int64, embeddings.device()));
            embeddings
                .index_select(2, &(doubled_centres * embeddings.size()[2]).floor_divide_scalar(2 * frames))
        }
    };
    by_step.transpose(1, 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_is_averaged_or_sampled_into_the_frames() {
        let sequence = Tensor::from_slice(&[0f32, 1.0, 2.0, 3.0, 4.0]).view([1, 1, 5]);
        let values =
            |fusion, frames| Vec::<f32>::try_from(aligned(&sequence, fusion, frames).flatten(0, -1)).unwrap();
        assert_eq!(values(Fusion::Pool1d, 3), [0.5, 2.0, 3.5]);
        assert_eq!(values(Fusion::Interpolate, 2), [1.0, 3.0]);
        assert_eq!(values(Fusion::Interpolate, 7), [0.0, 1.0, 1.0, 2.0, 3.0, 3.0, 4.0]);
    }
}
