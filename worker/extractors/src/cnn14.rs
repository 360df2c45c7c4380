//! PANNs' Cnn14 for 16 kHz audio (Kong et al., 2020).

use sedcoord_sweep::Vector;
use tch::{Kind, Tensor};

use crate::front_end::{HOP, Slaney};
use crate::layers::{Backend, Convolution, Linear};
use crate::{Description, Network, Output, Request, Result, StateDict};

const WANTED: &str =
    "panns needs Cnn14_16k_mAP=0.438.pth (Zenodo record 3987831), or a Cnn14 trained like it";
const BLOCKS: usize = 6;
/// The block that the DCASE recipe takes its frames from.
const FRAME_BLOCK: usize = 3;
/// The last block sees one frame of these.
const MIN_SAMPLES: i64 = 31 * HOP;
const NORM_PARTS: [&str; 4] = ["weight", "bias", "running_mean", "running_var"];
const NORM_EPSILON: f64 = 1e-5;

/// The channels that leave a block. Block 0 is the input.
fn channels(block: usize) -> i64 {
    if block == 0 { 1 } else { 32 << block }
}

/// The bands and frames that leave a block. Each but the last halves both.
fn plane(block: usize, samples: i64) -> [i64; 2] {
    [Slaney::BANDS, Slaney::frames(samples.max(MIN_SAMPLES))].map(|size| size >> block.min(BLOCKS - 1))
}

/// The names of a block's two convolutions and their norms, with the channels that enter each.
fn steps(block: usize) -> [(String, String, i64); 2] {
    let name = |layer| format!("conv_block{block}.{layer}");
    [
        (name("conv1.weight"), name("bn1"), channels(block - 1)),
        (name("conv2.weight"), name("bn2"), channels(block)),
    ]
}

/// A file that is known to hold what a request needs.
pub struct Checkpoint {
    file: StateDict,
    prefix: String,
    /// Each output, and the block that it is taken from.
    taps: Vec<(Output, usize)>,
    /// The last block that is needed.
    pub depth: usize,
    /// The head's classes, if its logits are wanted.
    classes: Option<i64>,
}

impl Checkpoint {
    pub fn open(request: &Request) -> Result<Checkpoint> {
        Self::check(request).map_err(|error| error.advising(WANTED))
    }

    fn check(request: &Request) -> Result<Checkpoint> {
        let file = StateDict::open(&request.file)?;
        let prefix =
            file.only_prefix("conv_block1.conv1.weight")?.ok_or_else(|| file.refuse("it holds no Cnn14"))?;
        let shape = |name: &str| file.shape(&format!("{prefix}{name}"));
        let expect = |name: &str, shape: &[i64]| file.expect(&format!("{prefix}{name}"), shape);
        let expect_norm = |name: &str, len| {
            NORM_PARTS.iter().try_for_each(|part| expect(&format!("{name}.{part}"), &[len]))
        };

        // The networks for the three rates differ only in their stored front ends.
        match shape("spectrogram_extractor.stft.conv_real.weight").or(shape("logmel_extractor.melW")) {
            None | Some([257, ..]) => {}
            Some([513, ..]) => return Err(file.refuse("this is the Cnn14 for 32 kHz")),
            Some(_) => return Err(file.refuse("this Cnn14 is not the one for 16 kHz")),
        }
        let usual = |output| if output == Output::Global { BLOCKS } else { FRAME_BLOCK };
        let taps = request.outputs.iter().map(|&output| (output, request.tap.layer.unwrap_or(usual(output))));
        let taps: Vec<_> = taps.collect();
        let depth = taps.iter().fold(1, |depth, tap| tap.1.max(depth));
        expect_norm("bn0", Slaney::BANDS)?;
        for block in 1..=depth {
            for (weight, norm, inputs) in steps(block) {
                expect(&weight, &[channels(block), inputs, 3, 3])?;
                expect_norm(&norm, channels(block))?;
            }
        }
        let with_head = request.tap.vector == Vector::Logits && request.outputs.contains(&Output::Global);
        let classes = with_head.then(|| *shape("fc_audioset.bias").and_then(<[i64]>::first).unwrap_or(&527));
        let width = channels(BLOCKS);
        for (name, outputs) in
            classes.into_iter().flat_map(|classes| [("fc1", width), ("fc_audioset", classes)])
        {
            expect(&format!("{name}.weight"), &[outputs, width])?;
            expect(&format!("{name}.bias"), &[outputs])?;
        }
        Ok(Checkpoint { file, prefix, taps, depth, classes })
    }

    pub fn describe(&self, samples: i64) -> Description {
        let shape = |&(output, block): &(Output, usize)| match (output, plane(block, samples)) {
            (Output::Global, _) => vec![self.classes.unwrap_or(channels(block))],
            (_, [bands, frames]) => vec![channels(block) * bands, frames],
        };
        let of_block = |block: usize| {
            let places: i64 = plane(block - 1, samples).iter().product();
            places * 9 * (channels(block - 1) + channels(block)) * channels(block)
        };
        let of_head = self.classes.map_or(0, |classes| channels(BLOCKS) * (channels(BLOCKS) + classes));
        let macs =
            Slaney::macs(samples.max(MIN_SAMPLES)) + (1..=self.depth).map(of_block).sum::<i64>() + of_head;
        Description { shapes: self.taps.iter().map(shape).collect(), macs: Some(macs as u64) }
    }

    pub fn load(self, backend: Backend) -> Result<Cnn14> {
        let read = |name: &str| self.file.read(&format!("{}{name}", self.prefix));
        // A frozen batch norm is a scale and a shift.
        let norm = |name: &str| -> Result<[Tensor; 2]> {
            let [weight, bias, mean, variance] = NORM_PARTS.map(|part| read(&format!("{name}.{part}")));
            let scale = weight? / (variance? + NORM_EPSILON).sqrt();
            let shift = bias? - mean? * &scale;
            Ok([scale, shift])
        };
        let block = |block: usize| -> Result<[Convolution; 2]> {
            let [first, second] = steps(block).map(|(weight, name, _)| {
                let [scale, shift] = norm(&name)?;
                let weight = read(&weight)?.g_mul_(&scale.view([-1, 1, 1, 1])).permute([0, 3, 2, 1]);
                Ok(Convolution::new(&weight, &shift, backend))
            });
            Ok([first?, second?])
        };
        let dense = |name| -> Result<Linear> {
            Ok(Linear::new(
                [read(&format!("{name}.weight"))?, read(&format!("{name}.bias"))?],
                backend.exact(),
            ))
        };
        Ok(Cnn14 {
            front_end: Slaney::new(backend.device),
            band_norm: norm("bn0")?.map(|part| part.to(backend.device)),
            blocks: (1..=self.depth).map(block).collect::<Result<_>>()?,
            head: if self.classes.is_some() { Some([dense("fc1")?, dense("fc_audioset")?]) } else { None },
            taps: self.taps,
        })
    }
}

/// Activations are `[rows, bands, frames, channels]`. Time is the inner axis, unlike in PANNs, because a CPU's
/// convolution works along that axis, and the deep blocks have only two to eight bands.
pub struct Cnn14 {
    front_end: Slaney,
    band_norm: [Tensor; 2],
    blocks: Vec<[Convolution; 2]>,
    head: Option<[Linear; 2]>,
    taps: Vec<(Output, usize)>,
}

impl Cnn14 {
    fn take(&self, output: Output, activations: &Tensor) -> Tensor {
        if output != Output::Global {
            // Row `bands × channel + band`.
            return activations.permute([0, 2, 3, 1]).flatten(2, 3).transpose(1, 2);
        }
        let sequence = activations.mean_dim(1, false, Kind::Float);
        let pooled = sequence.amax(1, false) + sequence.mean_dim(1, false, Kind::Float);
        match &self.head {
            Some([hidden, classes]) => classes.apply(&hidden.apply(&pooled).relu()),
            None => pooled,
        }
    }
}

impl Network for Cnn14 {
    fn embed(&self, waveforms: &Tensor) -> Result<Vec<Tensor>> {
        let waveforms = waveforms.constant_pad_nd([0, (MIN_SAMPLES - waveforms.size()[1]).max(0)]);
        let [scale, shift] = &self.band_norm;
        let features = shift.addcmul(&self.front_end.features(&waveforms), scale);
        let mut activations = features.transpose(1, 2).contiguous().unsqueeze(3);
        let mut outputs: Vec<Tensor> = self.taps.iter().map(|_| Tensor::new()).collect();
        for (block, [first, second]) in (1..).zip(&self.blocks) {
            activations = second.apply(&first.apply(&activations, 1), if block < BLOCKS { 2 } else { 1 });
            for (taken, tap) in outputs.iter_mut().zip(&self.taps).filter(|(_, tap)| tap.1 == block) {
                *taken = self.take(tap.0, &activations);
            }
        }
        Ok(outputs)
    }
}
