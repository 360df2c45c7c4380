//! The search within each variant, and the trials that are made while a sweep runs.

use sedcoord_search::{Past, Point};
use serde::{Deserialize, Serialize};

use super::{Sweep, Trial, parse, read_experiment};
use crate::Method;
use crate::variant::{Base, Variant};

/// The search within one variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VariantSearch {
    /// The variant's.
    pub name: String,
    /// The indices of its trials in [`Sweep::trials`].
    pub first_trials: std::ops::Range<usize>,
    /// The most trials that it can come to.
    pub most_trials: usize,
    /// Where its trials are compared, as shares of their epochs. Empty if none is stopped early.
    pub rungs: Vec<f64>,
    /// With TPE: a point means the same values wherever this is equal.
    pub space: serde_json::Value,
}

impl Sweep {
    /// The variants, in the order written.
    pub fn variants(&self) -> &[VariantSearch] {
        &self.variants
    }

    /// The place of the variant called `name` among them.
    pub fn variant_index(&self, name: &str) -> Option<usize> {
        self.variants.iter().position(|variant| variant.name == name)
    }

    /// TPE's next trial for the variant at index `variant`, given all of its trials so far. `None` if the space has
    /// no valid point left.
    pub fn suggest(&self, variant: usize, history: &[Past]) -> Option<Trial> {
        let ((base, variant), mut trial) = (self.reread(variant)?, None);
        sedcoord_search::suggest(&variant.space(), self.search.seed, history, |point| {
            trial = variant.trial(&base, point.clone()).ok();
            trial.is_some()
        });
        Some(Trial { number: history.len() as u32 + 1, ..trial? })
    }

    /// The trial at a `point` that TPE chose in an equal [`VariantSearch::space`].
    pub fn trial_at(&self, variant: usize, point: Point, number: u32) -> Option<Trial> {
        let (base, variant) = self.reread(variant)?;
        Some(Trial { number, ..variant.trial(&base, point).ok()? })
    }

    /// Whether the search is one that a file could describe.
    pub(super) fn has_sound_search(&self) -> bool {
        if self.search.method == Method::Tpe {
            return self.read_again(self.defaults).is_some_and(|read| read == *self);
        }
        let mut next = 0;
        let is_sound = |variant: &VariantSearch| {
            let own = self.trials.get(variant.first_trials.clone()).unwrap_or_default();
            std::mem::replace(&mut next, variant.first_trials.end) == variant.first_trials.start
                && !own.is_empty()
                && own.len() == variant.most_trials
                && own.iter().all(|trial| trial.variant == variant.name)
        };
        self.variants.iter().all(is_sound) && next == self.trials.len()
    }

    fn reread(&self, variant: usize) -> Option<(Base<'_>, Variant<'_>)> {
        let (text, folders) = self.source.as_ref()?;
        let (base, variants) = read_experiment(parse(text).ok()?, folders, self.defaults).ok()?;
        Some((base, variants.into_iter().nth(variant)?))
    }
}
