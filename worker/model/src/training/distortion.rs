//! The augmentations that follow mixup: a shift in time, a filter and masks. The host draws them, and the device
//! applies them from one row of numbers, so a recorded step can replay them.

use std::ops::Range;

use sedcoord_native::random::Key;
use sedcoord_sweep::{Augment, Fusion, Geometry, Settings};
use tch::{Device, Kind, Tensor};

use crate::scaled;

/// The fewest and the most straight pieces in a filter's response.
const FILTER_PIECES: [u64; 2] = [3, 5];
const NETWORKS: usize = 2;

/// What a job's settings ask for, in frames and bands.
pub(super) struct Distortion {
    geometry: Geometry,
    bands: usize,
    /// In output frames, so that the targets move exactly as the features do.
    max_shift: usize,
    shifts_embeddings: bool,
    filter_db: f64,
    /// The widest mask along time and along the bands.
    max_masks: [usize; 2],
    masks: usize,
    /// For each of this rank's rows: its shift, then for each network the gains, the masks' starts and their ends.
    draws: Tensor,
}

impl Distortion {
    /// For `rows` rows of a batch.
    pub fn new(settings: &Settings, rows: usize, device: Device) -> Distortion {
        let Augment {
            frame_shift_seconds, filter_db, time_mask_seconds, frequency_mask_bands, masks, ..
        } = settings.augment;
        let (geometry, bands) = (settings.geometry(), settings.features.n_mels);
        // Rounded up, so that no setting above 0 is silently off.
        let frames = |seconds: f64, samples| (seconds / geometry.seconds(samples) - 1e-9).ceil() as usize;
        let is_aligned = |fusion| matches!(fusion, Fusion::Pool1d | Fusion::Interpolate);
        let mut distortion = Distortion {
            max_shift: frames(frame_shift_seconds, geometry.frame_samples()).min(geometry.output_frames),
            shifts_embeddings: settings
                .embedding
                .as_ref()
                .is_some_and(|embedding| is_aligned(embedding.fusion)),
            max_masks: [
                frames(time_mask_seconds, geometry.hop).min(geometry.input_frames),
                frequency_mask_bands.min(bands),
            ],
            geometry,
            bands,
            filter_db,
            masks,
            draws: Tensor::new(),
        };
        let width = 1 + NETWORKS * distortion.per_network();
        distortion.draws = Tensor::zeros([rows as i64, width as i64], (Kind::Float, device));
        distortion
    }

    fn gains(&self) -> usize {
        if self.filter_db > 0.0 { self.bands } else { 0 }
    }

    fn per_network(&self) -> usize {
        self.gains() + 2 * self.masks * self.masked_axes().count()
    }

    /// Each as its dimension in the features, its length and its widest mask.
    fn masked_axes(&self) -> impl Iterator<Item = (i64, usize, usize)> {
        let [time, bands] = self.max_masks;
        [(1, self.geometry.input_frames, time), (2, self.bands, bands)].into_iter().filter(|axis| axis.2 > 0)
    }

    /// Whether student and teacher hear different things.
    pub fn is_per_network(&self) -> bool {
        self.per_network() > 0
    }

    /// The draws of each step's `key` for `rows` of the whole batch, on the device. `None` if all is off.
    pub fn upload(&self, keys: impl Iterator<Item = Key>, rows: &Range<usize>) -> Option<Tensor> {
        (self.max_shift > 0 || self.is_per_network()).then(|| {
            let mut draws = Vec::new();
            for key in keys {
                rows.clone().for_each(|row| self.draw(key.named("distortion").at(row as u64), &mut draws));
            }
            let size = self.draws.size();
            Tensor::from_slice(&draws).view([-1, size[0], size[1]]).to(self.draws.device())
        })
    }

    fn draw(&self, key: Key, draws: &mut Vec<f32>) {
        let up_to = |key: Key, most: usize| (key.0 % (most as u64 + 1)) as f32;
        draws.push(up_to(key.named("shift"), 2 * self.max_shift) - self.max_shift as f32);
        for key in (0..NETWORKS as u64).map(|network| key.at(network)) {
            if self.gains() > 0 {
                draws.extend(filter_gains(key.named("filter"), self.bands, self.filter_db));
            }
            for (dimension, len, widest) in self.masked_axes() {
                let spans = (0..self.masks as u64).map(|mask| {
                    let key = key.named("mask").at(dimension as u64).at(mask);
                    let width = up_to(key.at(0), widest);
                    let start = up_to(key.at(1), len - width as usize);
                    [start, start + width]
                });
                draws.extend(spans.flatten());
            }
        }
    }

    /// Takes one step's part of [`Distortion::upload`].
    pub fn load(&mut self, draws: &Tensor) {
        self.draws.copy_(draws);
    }

    /// Rolls the first rows, `[rows, frames, values]` with `pooling` frames to an output frame. Frames past the last
    /// whole output frame stay.
    fn shifted(&self, values: Tensor, pooling: usize) -> Tensor {
        let (rows, frames, width) = values.size3().expect("rows of frames");
        if self.max_shift == 0 || rows == 0 {
            return values;
        }
        let (whole, options) =
            ((self.geometry.output_frames * pooling) as i64, (Kind::Int64, values.device()));
        let shifts = self.draws.narrow(0, 0, rows).narrow(1, 0, 1).to_kind(Kind::Int64) * pooling as i64;
        let own = Tensor::arange(frames, options);
        let sources = (&own - shifts).remainder(whole).where_self(&own.lt(whole), &own);
        let sources = sources + (Tensor::arange(rows, options) * frames).unsqueeze(1);
        values.reshape([-1, width]).index_select(0, &sources.view(-1)).view([rows, frames, width])
    }

    pub fn shifted_mels(&self, mels: Tensor) -> Tensor {
        self.shifted(mels, self.geometry.time_pooling)
    }

    pub fn shifted_targets(&self, targets: Tensor) -> Tensor {
        self.shifted(targets, 1)
    }

    /// Only those with a vector for each output frame have a place in time.
    pub fn shifted_embeddings(&self, embeddings: Tensor) -> Tensor {
        if self.shifts_embeddings { self.shifted(embeddings, 1) } else { embeddings }
    }

    /// From linear magnitudes to the features that the student (0) or the teacher (1) gets.
    pub fn features(&self, mels: &Tensor, network: usize) -> Tensor {
        let mut column = (1 + network * self.per_network()) as i64;
        let mut next = |count: usize| {
            column += count as i64;
            self.draws.narrow(1, column - count as i64, count as i64)
        };
        let mut features = match self.gains() {
            0 => scaled(mels),
            gains => scaled(&(mels * next(gains).unsqueeze(1))),
        };
        // After the scaling, so that a mask does not stretch the range of what is left.
        for (dimension, len, _) in self.masked_axes() {
            let spans = next(2 * self.masks);
            let [starts, ends] = [0, 1].map(|side| spans.slice(1, side, None, 2).unsqueeze(2));
            let places = Tensor::arange(len as i64, (Kind::Float, mels.device()));
            let hidden = places.ge_tensor(&starts).logical_and(&places.lt_tensor(&ends)).any_dim(1, false);
            let _ = features.masked_fill_(&hidden.unsqueeze(3 - dimension), 0.0);
        }
        features
    }
}

/// FilterAugment's linear kind: a response in decibels made of straight pieces between random bands.
fn filter_gains(key: Key, bands: usize, limit_db: f64) -> impl Iterator<Item = f32> {
    let [fewest, most] = FILTER_PIECES;
    let pieces = fewest + key.named("pieces").0 % (most - fewest + 1);
    let inner = (1..pieces).map(|corner| key.named("band").at(corner).uniform());
    let mut corners: Vec<f64> = inner.chain([0.0, 1.0]).collect();
    corners.sort_by(f64::total_cmp);
    let levels: Vec<f64> =
        (0..=pieces).map(|corner| (2.0 * key.named("level").at(corner).uniform() - 1.0) * limit_db).collect();
    (0..bands).map(move |band| {
        let place = (band as f64 + 0.5) / bands as f64;
        let piece = corners.partition_point(|&corner| corner <= place) - 1;
        let along = (place - corners[piece]) / (corners[piece + 1] - corners[piece]);
        10f64.powf((levels[piece] + along * (levels[piece + 1] - levels[piece])) / 20.0) as f32
    })
}

#[cfg(test)]
mod tests {
    use sedcoord_sweep::Embedding;

    use super::*;

    const ROWS: i64 = 40;

    /// With 126 frames of 20 bands, which make 31 output frames.
    fn drawn(change: impl FnOnce(&mut Settings)) -> Distortion {
        let mut settings = Settings::default();
        (settings.features.clip_seconds, settings.features.n_mels) = (2.0, 20);
        change(&mut settings);
        let mut distortion = Distortion::new(&settings, ROWS as usize, Device::Cpu);
        if let Some(draws) = distortion.upload([Key(7)].into_iter(), &(0..ROWS as usize)) {
            distortion.load(&draws.get(0));
        }
        distortion
    }

    fn mels() -> Tensor {
        Tensor::rand([ROWS, 126, 20], (Kind::Float, Device::Cpu)) + 0.1
    }

    #[test]
    fn by_default_nothing_changes() {
        let (distortion, mels) = (drawn(|_| ()), mels());
        assert!(distortion.features(&distortion.shifted_mels(mels.copy()), 1).equal(&scaled(&mels)));
    }

    #[test]
    fn features_targets_and_aligned_embeddings_shift_together() {
        let with = |fusion| {
            drawn(|settings| {
                settings.augment.frame_shift_seconds = 0.192;
                settings.embedding = Some(Embedding {
                    extractor: "ast".into(),
                    fusion,
                    layer: None,
                    vector: Default::default(),
                });
            })
        };
        let (distortion, mels) = (with(Fusion::Pool1d), mels());
        let frames = Tensor::rand([ROWS, 31, 3], (Kind::Float, Device::Cpu));
        let shifted = distortion.shifted_mels(mels.copy());
        let (targets, embeddings) = (
            distortion.shifted_targets(frames.narrow(0, 0, 9)),
            distortion.shifted_embeddings(frames.copy()),
        );
        let shifts = Vec::<i64>::try_from(distortion.draws.select(1, 0).to_kind(Kind::Int64)).unwrap();
        assert_eq!((shifts.iter().min(), shifts.iter().max()), (Some(&-3), Some(&3)));
        for (row, shift) in (0..).zip(shifts) {
            assert!(
                shifted.get(row).narrow(0, 0, 124).equal(&mels.get(row).narrow(0, 0, 124).roll(4 * shift, 0))
            );
            assert!(embeddings.get(row).equal(&frames.get(row).roll(shift, 0)));
        }
        assert!(shifted.narrow(1, 124, 2).equal(&mels.narrow(1, 124, 2)));
        assert!(targets.equal(&embeddings.narrow(0, 0, 9)));
        assert!(with(Fusion::Frame).shifted_embeddings(frames.copy()).equal(&frames));
    }

    #[test]
    fn masks_blank_whole_frames_and_bands_up_to_their_widths() {
        let distortion = drawn(|settings| {
            (settings.augment.time_mask_seconds, settings.augment.frequency_mask_bands) = (0.08, 3);
        });
        let mels = mels();
        let [student, teacher] = [0, 1].map(|network| distortion.features(&mels, network));
        let blank = |dimension| student.eq(0.0).all_dim(dimension, true);
        let widest =
            |blank: Tensor| blank.flatten(1, 2).sum_dim_intlist(1, false, None).max().int64_value(&[]);
        assert_eq!((widest(blank(2)), widest(blank(1))), (5, 3));
        assert!(student.equal(&scaled(&mels).masked_fill(&blank(1).logical_or(&blank(2)), 0.0)));
        assert!(!student.equal(&teacher));
    }

    #[test]
    fn a_filter_stays_within_its_limit_and_bends_only_at_its_corners() {
        let mut loudest = 0f32;
        for seed in 0..200 {
            let levels: Vec<f32> =
                filter_gains(Key(seed), 128, 6.0).map(|gain| 20.0 * gain.log10()).collect();
            loudest = levels.iter().fold(loudest, |loudest, level| loudest.max(level.abs()));
            let bends = levels.windows(3).filter(|three| (three[0] - 2.0 * three[1] + three[2]).abs() > 1e-4);
            assert!((1..=8).contains(&bends.count()));
        }
        assert!((5.9..=6.0).contains(&loudest), "{loudest}");
        let (distortion, mels) = (drawn(|settings| settings.augment.filter_db = 6.0), mels());
        let gains = distortion.draws.narrow(1, 21, 20).unsqueeze(1);
        assert!(distortion.features(&mels, 1).equal(&scaled(&(&mels * gains))));
    }
}
