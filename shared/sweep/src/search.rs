//! The `[search]` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toml::Spanned;

use crate::document::{self, Value};
use crate::error::Fault;
use crate::{SelectMetric, Settings, Train, Trial};

/// How trials are chosen and stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// How the points of a space are chosen.
    pub method: Method,
    /// Trials for each variant, with `random` and `tpe`. Each runs with every seed.
    pub trials: Option<u32>,
    /// Decides the points that `random` and `tpe` choose, and the order of a grid that may be cut short.
    pub seed: u64,
    /// The validation score that picks epochs and trials. It sets `train.select.metric`.
    pub objective: Option<SelectMetric>,
    /// The most trials of a variant that `tpe` runs at once, beyond its first ten. By default 10, or a quarter of
    /// `trials` if that is more.
    pub parallel: Option<u32>,
    /// Whether trials that fall behind are stopped.
    pub early_stopping: EarlyStopping,
    /// The epoch at which trials are first compared. By default the end of the warm-up, or a ninth of the epochs
    /// if that is later.
    pub first_rung: Option<u32>,
    /// Each cut divides the number of trials that go on by this.
    pub reduction: f64,
    /// Training stops when the sweep has used this many kilowatt-hours.
    pub budget_kwh: Option<f64>,
    /// Training stops when the sweep has been at work for this many hours.
    pub budget_hours: Option<f64>,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            method: Method::Grid,
            trials: None,
            seed: 0,
            objective: None,
            parallel: None,
            early_stopping: EarlyStopping::None,
            first_rung: None,
            reduction: 3.0,
            budget_kwh: None,
            budget_hours: None,
        }
    }
}

/// How the points of a space are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// Every combination.
    Grid,
    /// A low-discrepancy sequence.
    Random,
    /// Ten points as with `random`, then points near those that did well.
    Tpe,
}

/// Whether trials that fall behind are stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EarlyStopping {
    /// Every trial trains to its end.
    None,
    /// Asynchronous successive halving, within each variant.
    Asha,
}

impl Search {
    pub(crate) fn read(value: &Value) -> Result<Self, Fault> {
        let table = document::as_table("search", value)?;
        // Key by key first, so that an error names its key.
        for (key, entry) in table {
            let alone = Spanned::new(value.span(), toml::de::DeValue::Table(document::nest(key, entry)));
            document::read::<Self>(&format!("search.{key}"), &alone)?;
        }
        let search: Self = document::read("search", value)?;
        let (is_grid, is_tpe) = (search.method == Method::Grid, search.method == Method::Tpe);
        let is_budget = |budget: Option<f64>| budget.is_none_or(|budget| budget > 0.0 && budget.is_finite());
        let rules = [
            (
                "trials",
                !is_grid || search.trials.is_none(),
                "needs `method = \"random\"` or `\"tpe\"`: a grid tries every combination",
            ),
            (
                "trials",
                is_grid || search.trials > Some(0),
                "must say how many trials each variant gets, from 1",
            ),
            ("parallel", is_tpe || search.parallel.is_none(), "needs `method = \"tpe\"`"),
            ("parallel", search.parallel != Some(0), "must be at least 1"),
            ("first_rung", search.first_rung != Some(0), "is an epoch, counted from 1"),
            ("reduction", (2.0..=100.0).contains(&search.reduction), "must be from 2 to 100"),
            ("budget_kwh", is_budget(search.budget_kwh), "must be a finite number above 0"),
            ("budget_hours", is_budget(search.budget_hours), "must be a finite number above 0"),
        ];
        match rules.into_iter().find(|(_, holds, _)| !holds) {
            Some((key, _, reason)) => {
                Err(Fault::at(table.get(key).unwrap_or(value), format!("`search.{key}` {reason}")))
            }
            None => Ok(search),
        }
    }

    /// Whether the results of some trials decide what becomes of others.
    pub fn is_adaptive(&self) -> bool {
        self.method == Method::Tpe || self.stops_early()
    }

    /// Whether trials that fall behind are stopped.
    pub fn stops_early(&self) -> bool {
        self.early_stopping == EarlyStopping::Asha
    }

    /// Whether results or a budget have any say in what runs.
    pub fn steers(&self) -> bool {
        self.is_adaptive() || self.budget_kwh.is_some() || self.budget_hours.is_some()
    }

    /// For each of a variant's trials, its turn to start in a steered sweep.
    pub fn turns(&self, trials: usize) -> impl Iterator<Item = usize> + use<> {
        let mut turns = Vec::from_iter(0..trials);
        if self.method == Method::Grid {
            fastrand::Rng::with_seed(self.seed).shuffle(&mut turns);
        }
        turns.into_iter()
    }

    /// The value of `parallel` that is in force.
    pub fn most_at_once(&self) -> usize {
        let default = || sedcoord_search::STARTUP_TRIALS.max(self.trials.unwrap_or(0) as usize / 4);
        self.parallel.map_or_else(default, |parallel| parallel as usize)
    }

    /// Where a variant's `trials` are compared, as shares of their epochs. The first rung waits for the longest
    /// warm-up that ends at all.
    pub(crate) fn rungs(&self, trials: &[Trial]) -> Vec<f64> {
        let share = |trial: &Trial| {
            let train = &trial.settings.train;
            Some(f64::from(self.earliest_rung(train)) / f64::from(train.epochs)).filter(|share| *share < 1.0)
        };
        let latest = trials.iter().filter_map(share).reduce(f64::max);
        let least = if self.first_rung.is_some() { 0.0 } else { 1.0 / 9.0 };
        let first = latest.filter(|_| self.stops_early());
        first.map_or(Vec::new(), |first| sedcoord_search::rungs(first.max(least), self.reduction))
    }

    /// The epochs at which a trial reaches `rungs`: each is validated, and none is its last.
    pub fn rung_epochs(&self, rungs: &[f64], settings: &Settings) -> Vec<u32> {
        let train = &settings.train;
        let epoch = |share: &f64| {
            let nearest = (share * f64::from(train.epochs)).round() as u32;
            nearest.max(self.earliest_rung(train)).max(1).checked_next_multiple_of(train.validate_every)
        };
        rungs.iter().map_while(epoch).take_while(|&epoch| epoch < train.epochs).collect()
    }

    fn earliest_rung(&self, train: &Train) -> u32 {
        self.first_rung.unwrap_or(train.warmup_epochs)
    }
}

impl Settings {
    /// Validation scores are of the same clips, classes and rules only where this is equal.
    pub fn validated_on(&self) -> String {
        let data = &self.data;
        let clips = match (&data.validation, &data.root) {
            (Some(sets), _) => json!(sets),
            (None, Some(root)) => json!(root),
            (None, None) => json!([data.strong, data.validation_share, data.test_share, data.split_by]),
        };
        let weak = data.weak.as_ref().map_or(json!(data.root), |sets| json!(sets));
        let tagged = self.objective_kind().1.then_some((weak, data.weak_validation_share));
        json!([clips, tagged, data.classes, data.merge, self.metrics]).to_string()
    }

    /// Objectives can be compared only where this is equal. The recipe's has a second term only where weak clips
    /// are held out.
    pub fn objective_kind(&self) -> (SelectMetric, bool) {
        let held_out = self.train.batch[1] > 0 && self.data.weak_validation_share > 0.0;
        (self.train.select.metric, self.train.select.metric == SelectMetric::Recipe && held_out)
    }
}
