//! A variant, and the trials that the points of its space make.

use std::collections::{BTreeSet, HashMap};

use sedcoord_search::{Point, STARTUP_TRIALS, Space};
use serde_json::json;
use toml::de::DeTable;

use crate::data::Folders;
use crate::defaults::Defaults;
use crate::document::{self, Value};
use crate::error::Fault;
use crate::space::{self, Axis};
use crate::sweep::read_name;
use crate::{Method, Search, Trial, keys};

const DEFAULT_VARIANT: &str = "default";
/// Points whose settings do not go together are passed over, up to this many in a row.
const MAX_REFUSED_POINTS: usize = 1000;
/// A value is tried at this many points before it is called wrong.
const PROBES: usize = 200;

/// What all variants start from.
pub(crate) struct Base<'a> {
    pub table: DeTable<'a>,
    pub folders: &'a Folders,
    pub defaults: Defaults,
    pub search: Search,
}

pub(crate) struct Variant<'a> {
    pub name: String,
    overrides: DeTable<'a>,
    axes: Vec<Axis<'a>>,
}

/// The file's variants, given the values of `variants` and `space`.
pub(crate) fn read_all<'a>(
    value: Option<Value<'a>>,
    space: Option<Value<'a>>,
) -> Result<Vec<Variant<'a>>, Fault> {
    let space = space::axes(space.as_ref())?;
    let Some(value) = value else {
        return Ok(vec![Variant::new(DEFAULT_VARIANT.into(), DeTable::new(), space)?]);
    };
    let tables = value.get_ref().as_array().filter(|tables| !tables.is_empty());
    let tables = tables.ok_or_else(|| Fault::at(&value, "each variant is a table headed `[[variants]]`"))?;
    let mut names = BTreeSet::new();
    let read = |table| {
        let variant = Variant::read(table, &space)?;
        if !names.insert(variant.name.clone()) {
            return Err(Fault::at(table, format!("there is already a variant named `{}`", variant.name)));
        }
        Ok(variant)
    };
    tables.iter().map(read).collect()
}

impl<'a> Variant<'a> {
    fn new(name: String, overrides: DeTable<'a>, axes: Vec<Axis<'a>>) -> Result<Self, Fault> {
        let searched = axes.iter().map(|axis| &axis.key);
        let mut varied = searched.chain(overrides.keys());
        if let Some(key) = varied.find(|key| key.get_ref().split('.').next() == Some("meter")) {
            let reason = "since jobs of one architecture share its measurement";
            return Err(Fault::at(key, format!("`meter` can be set only for the whole sweep, {reason}")));
        }
        match axes.get(Space::MAX_DIMENSIONS) {
            Some(axis) => {
                Err(Fault::at(&axis.key, format!("a space may have {} settings", Space::MAX_DIMENSIONS)))
            }
            None => Ok(Self { name, overrides, axes }),
        }
    }

    fn read(value: &Value<'a>, shared_space: &[Axis<'a>]) -> Result<Self, Fault> {
        // Quoted dotted keys, as a space has them, mean the same here.
        let mut overrides = DeTable::new();
        for (key, value) in document::as_table("variants", value)? {
            document::overlay(&mut overrides, &document::nest(key, value));
        }
        keys::check_settings_and(&overrides, json!({"name": 0, "search": 0, "space": 0}))?;
        let name = read_name(
            &overrides.remove("name").ok_or_else(|| Fault::at(value, "a variant needs a `name`"))?,
        )?;
        let search =
            overrides.remove("search").map_or(Ok(true), |search| document::read("search", &search))?;
        let own_space = space::axes(overrides.remove("space").as_ref())?;

        let is_fixed = |axis: &Axis| !search || document::find(&overrides, axis.key.get_ref()).is_some();
        if let Some(axis) = own_space.iter().find(|axis| is_fixed(axis)) {
            let conflict = if search { "also fixes it" } else { "has `search = false`" };
            return Err(Fault::at(
                &axis.key,
                format!("variant `{name}` searches `{}` but {conflict}", axis.key),
            ));
        }
        let is_shared = |axis: &&Axis| !is_fixed(axis) && own_space.iter().all(|own| own.key != axis.key);
        let axes = shared_space.iter().filter(is_shared).chain(&own_space).cloned().collect();
        Self::new(name, overrides, axes)
    }

    pub fn space(&self) -> Space {
        Space::new(self.axes.iter().map(Axis::dimension).collect())
    }

    /// The most trials that it can come to.
    pub fn size(&self, search: &Search) -> Result<usize, Fault> {
        match search.trials {
            Some(trials) => Ok(self.space().size().min(trials as usize)),
            None => Ok(space::grid(&self.axes)?.len()),
        }
    }

    /// The trials that depend on no result: all of them, except with TPE.
    pub fn first_trials(&self, base: &Base) -> Result<Vec<Trial>, Fault> {
        let (size, mut distinct) = (self.size(&base.search)?, Distinct::new(self, &base.search));
        let trials = match base.search.method {
            Method::Grid => space::grid(&self.axes)?.map(|point| self.trial(base, point)).collect(),
            Method::Random => self.spread(base, size),
            Method::Tpe => self.spread(base, size.min(STARTUP_TRIALS)),
        };
        let trials: Vec<Trial> =
            trials?.into_iter().zip(1..).map(|(trial, number)| Trial { number, ..trial }).collect();
        trials.iter().try_for_each(|trial| distinct.add(trial))?;
        if base.search.method != Method::Grid {
            self.probe(base, &trials[0].point, &mut distinct)?;
        }
        Ok(trials)
    }

    /// The trial at `point`, which the caller numbers.
    pub fn trial(&self, base: &Base, point: Point) -> Result<Trial, Fault> {
        let mut texts = vec![String::new(); point.len()];
        let (mut table, mut params) = (base.table.clone(), std::collections::BTreeMap::new());
        for ((axis, &coordinate), text) in self.axes.iter().zip(&point).zip(&mut texts) {
            let value = axis.value(coordinate, text);
            params.insert(axis.key.to_string(), document::read(axis.key.get_ref(), &value)?);
            document::overlay(&mut table, &document::nest(&axis.key, &value));
        }
        // The variant goes last, so that what it fixes survives an axis that sets a whole table.
        document::overlay(&mut table, &self.overrides);
        let mut settings =
            document::settings(&table, base.folders, base.defaults).map_err(|fault| {
                match self.name.as_str() {
                    DEFAULT_VARIANT => fault,
                    name => Fault { message: format!("{} (variant `{name}`)", fault.message), ..fault },
                }
            })?;
        if let Some(objective) = base.search.objective {
            let written = document::find(&table, "train.select.metric");
            if let Some(written) = written.filter(|_| settings.train.select.metric != objective) {
                let reason = "differs from `search.objective`, but one score picks both epochs and trials: drop either";
                return Err(Fault::at(written, format!("`train.select.metric` {reason}")));
            }
            settings.train.select.metric = objective;
        }
        // Sweeps that began with the first defaults were stored without this, and must read the same again.
        let has_default_validation_share =
            base.defaults > Defaults::V1 && document::find(&table, "data.validation_share").is_none();
        Ok(Trial {
            variant: self.name.clone(),
            number: 0,
            params,
            point,
            settings,
            has_default_validation_share,
        })
    }

    /// Everything that decides which values a point stands for.
    pub fn describe(&self) -> Result<serde_json::Value, Fault> {
        let axis = |axis: &Axis| {
            let value = |at| document::read(axis.key.get_ref(), &axis.value(at, &mut String::new()));
            let values: Vec<serde_json::Value> =
                axis.landmarks().into_iter().map(value).collect::<Result<_, _>>()?;
            Ok(json!([axis.key.get_ref(), axis.dimension().size(), axis.dimension().is_log(), values]))
        };
        self.axes.iter().map(axis).collect()
    }

    /// The first `count` points of the low-discrepancy sequence that make valid settings, and at least one.
    fn spread(&self, base: &Base, count: usize) -> Result<Vec<Trial>, Fault> {
        let (space, mut trials, mut refused) = (self.space(), Vec::new(), Vec::new());
        for point in space.spread(base.search.seed) {
            match self.trial(base, point) {
                Ok(trial) => {
                    trials.push(trial);
                    refused.clear();
                }
                Err(fault) => refused.push(fault),
            }
            if trials.len() == count || refused.len() == MAX_REFUSED_POINTS {
                break;
            }
        }
        if trials.is_empty() { Err(refused.swap_remove(0)) } else { Ok(trials) }
    }

    /// A value that goes with nothing is a mistake, which passing over its points would hide.
    fn probe(&self, base: &Base, valid: &Point, distinct: &mut Distinct) -> Result<(), Fault> {
        let others: Vec<Point> = self.space().spread(base.search.seed).take(PROBES).collect();
        for (index, axis) in self.axes.iter().enumerate() {
            for coordinate in axis.landmarks() {
                let beside = |point: &Point| {
                    let mut point = point.clone();
                    point[index] = coordinate;
                    self.trial(base, point)
                };
                let trial = beside(valid)
                    .or_else(|fault| others.iter().find_map(|other| beside(other).ok()).ok_or(fault));
                distinct.add(&trial?)?;
            }
        }
        Ok(())
    }
}

/// Checks that a variant's points make different settings, whose objectives the search can compare.
struct Distinct<'a> {
    variant: &'a Variant<'a>,
    compares: bool,
    points: HashMap<String, Point>,
    first: Option<Trial>,
}

impl<'a> Distinct<'a> {
    fn new(variant: &'a Variant<'a>, search: &Search) -> Self {
        Self { variant, compares: search.is_adaptive(), points: HashMap::new(), first: None }
    }

    fn add(&mut self, trial: &Trial) -> Result<(), Fault> {
        let Variant { name, axes, .. } = self.variant;
        let difference = |other: &Point| (0..axes.len()).find(|&axis| other[axis] != trial.point[axis]);
        let earlier = self.points.insert(json!(trial.settings).to_string(), trial.point.clone());
        if let Some(axis) = earlier.as_ref().and_then(difference) {
            let message =
                format!("two values of `{}` give variant `{name}` the same settings", axes[axis].key);
            return Err(Fault::at(&axes[axis].value(trial.point[axis], &mut String::new()), message));
        }
        let first = self.first.get_or_insert_with(|| trial.clone());
        if self.compares && first.settings.objective_kind() != trial.settings.objective_kind() {
            return Err(Fault::new(format!(
                "the trials of variant `{name}` have different objectives, which the search cannot compare: set \
                 `search.objective` to a PSDS, or make each kind a variant"
            )));
        }
        if self.compares && first.settings.validated_on() != trial.settings.validated_on() {
            return Err(Fault::new(format!(
                "the trials of variant `{name}` are scored on different validation data, so the search would \
                 seek the easiest: give them one `data.validation`, or make each kind a variant"
            )));
        }
        Ok(())
    }
}
