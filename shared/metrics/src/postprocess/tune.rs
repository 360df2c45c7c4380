//! Chooses each class's post-processing parameters on validation data.

use rayon::prelude::*;

use super::csebb::Candidates;
use super::{Csebb, PerClass, PostProcess, median};
use crate::criteria::Criteria;
use crate::error::Result;
use crate::evaluation::roc;
use crate::frames::FrameScores;
use crate::roc::Curve;
use crate::truth::Truth;

/// The recipe's width comes first, so that it wins ties; the rest move away from it.
const MEDIAN_WIDTHS: [usize; 12] = [7, 5, 9, 3, 11, 1, 15, 19, 25, 33, 41, 55];
const STEP_SECONDS: [f64; 3] = [0.48, 0.32, 0.64];
const MERGE_REL: [f64; 3] = [2.0, 1.5, 3.0];
const MERGE_ABS: [f64; 3] = [0.2, 0.15, 0.3];

/// Which post-processing to tune.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TuneMethod {
    /// A median width for each class, from 1 to 55 frames.
    Median,
    /// cSEBB's parameters for each class, from the grid of its paper.
    Csebb,
}

/// Gives each class the parameters under which its own threshold-independent PSDS is highest.
///
/// `frames` are unfiltered scores on validation data. A class that is not annotated there keeps the untuned
/// default: a median of 7 frames, or [`Csebb::default`].
pub fn tune(
    truth: &Truth,
    frames: &[FrameScores],
    method: TuneMethod,
    objective: &Criteria,
) -> Result<PostProcess> {
    match method {
        TuneMethod::Median => {
            let mut search = Search::new(truth, objective, MEDIAN_WIDTHS[0]);
            for width in MEDIAN_WIDTHS {
                let filter = |clip: &FrameScores| FrameScores {
                    tracks: clip.tracks.iter().map(|track| median::filter(track, width)).collect(),
                };
                search.consider(width, frames.par_iter().map(filter).collect())?;
            }
            Ok(PostProcess::Median(search.best))
        }
        TuneMethod::Csebb => {
            let mut search = Search::new(truth, objective, Csebb::default());
            for step_seconds in STEP_SECONDS {
                let find = |clip: &FrameScores| -> Result<Vec<_>> {
                    clip.tracks.iter().map(|track| Candidates::find(track, step_seconds)).collect()
                };
                let candidates: Vec<_> = frames.par_iter().map(find).collect::<Result<_>>()?;
                let relative =
                    MERGE_REL.map(|limit| Csebb { step_seconds, merge_abs: None, merge_rel: Some(limit) });
                let absolute =
                    MERGE_ABS.map(|limit| Csebb { step_seconds, merge_abs: Some(limit), merge_rel: None });
                for parameters in relative.into_iter().chain(absolute) {
                    let merge = |clip: &Vec<Candidates>| FrameScores {
                        tracks: clip.iter().map(|candidates| parameters.merge(candidates)).collect(),
                    };
                    search.consider(parameters, candidates.par_iter().map(merge).collect())?;
                }
            }
            Ok(PostProcess::Csebb(search.best))
        }
    }
}

/// The best parameters so far. A class's curve depends on its own scores alone, so one pass tries all classes.
struct Search<'a, T> {
    truth: &'a Truth,
    objective: &'a Criteria,
    best: PerClass<T>,
    best_psds: Vec<Option<f64>>,
}

impl<'a, T: Copy> Search<'a, T> {
    fn new(truth: &'a Truth, objective: &'a Criteria, default: T) -> Self {
        Self { truth, objective, best: PerClass::all(default), best_psds: vec![None; truth.classes().len()] }
    }

    fn consider(&mut self, parameters: T, processed: Vec<FrameScores>) -> Result<()> {
        let curves = roc(self.truth, &processed, self.objective)?.per_class;
        for ((class, curve), best) in self.truth.classes().iter().zip(&curves).zip(&mut self.best_psds) {
            let psds = curve.as_ref().map(Curve::area);
            if psds > *best {
                *best = psds;
                self.best.classes.insert(class.clone(), parameters);
            }
        }
        Ok(())
    }
}
