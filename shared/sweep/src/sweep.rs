//! Reading a sweep file into its trials.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;
use toml::de::DeTable;

use crate::document::{self, Value};
use crate::error::Fault;
use crate::space::{self, Axis};
use crate::validate::check_name;
use crate::{Error, Settings, keys};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TRIALS: usize = 2000;
const MAX_JOBS: usize = 20_000;
const CARBON_INTENSITY: &str = "energy.grams_co2_per_kwh";
const DEFAULT_SEED: u64 = 42;
const DEFAULT_VARIANT: &str = "default";

/// A checked sweep. Every trial runs once with each seed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// What commands call it.
    pub name: String,
    /// Distinct, and at least one.
    pub seeds: Vec<u64>,
    /// The grid's carbon intensity. It is no setting of any trial, so changing it runs nothing again.
    pub grams_co2_per_kwh: Option<f64>,
    trials: Vec<Trial>,
}

/// A variant at one point of its search space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The variant's name; `default` in a file without variants.
    pub variant: String,
    /// Counted from 1 within the variant.
    pub number: u32,
    /// The searched settings, by dotted key, as written.
    pub params: BTreeMap<String, serde_json::Value>,
    /// Every setting, with absolute paths.
    pub settings: Settings,
}

impl Sweep {
    /// Reads and checks the file at `path`. It does not look at the data.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        let message = match read {
            Ok(bytes) if bytes as u64 <= MAX_FILE_BYTES => return Self::parse(&text, path),
            Ok(_) => "a sweep file may be at most 1 MiB".to_owned(),
            Err(error) => format!("cannot read the sweep file: {error}"),
        };
        Err(Error { path: path.to_owned(), line: None, message })
    }

    /// Like [`Sweep::load`], for `text` as the contents of the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        read_sweep(text, path).map_err(|fault| fault.locate(path, text))
    }

    /// The trials, variant by variant in the order written.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }
}

fn read_sweep(text: &str, path: &Path) -> Result<Sweep, Fault> {
    let path = std::path::absolute(path).map_err(|error| Fault::new(error.to_string()))?;
    let folder = path.parent().filter(|folder| folder.to_str().is_some());
    let folder = folder.ok_or_else(|| Fault::new("the path of the sweep file's folder must be UTF-8"))?;

    let mut base = DeTable::parse(text)?.into_inner();
    let own_keys = json!({"name": 0, "seeds": 0, "variants": 0, "space": 0, "search": {"method": 0},
        "energy": {"grams_co2_per_kwh": 0}});
    keys::check_settings_and(&base, own_keys)?;
    let name = read_name(&base.remove("name").ok_or_else(|| Fault::new("the sweep needs a `name`"))?)?;
    let seeds = base.remove("seeds").map_or(Ok(vec![DEFAULT_SEED]), |seeds| read_seeds(&seeds))?;
    if let Some(method) = document::find(&base, "search.method")
        && method.get_ref().as_str() != Some("grid")
    {
        return Err(Fault::at(
            method,
            "`search.method` must be \"grid\": this version of sedcoord has no other",
        ));
    }
    base.remove("search");
    let grams_co2_per_kwh = document::find(&base, CARBON_INTENSITY).map(read_carbon_intensity).transpose()?;
    if let Some(energy) = base.remove("energy") {
        document::as_table("energy", &energy)?;
    }
    let space = space::axes(base.remove("space").as_ref())?;
    let variants = match base.remove("variants") {
        Some(variants) => read_variants(&variants, &space)?,
        None => vec![Variant { name: DEFAULT_VARIANT.into(), overrides: DeTable::new(), axes: space }],
    };

    let count =
        variants.iter().fold(0, |count: usize, variant| count.saturating_add(space::size(&variant.axes)));
    if count > MAX_TRIALS || count * seeds.len() > MAX_JOBS {
        return Err(Fault::new(format!(
            "{count} trials with {} seeds is too many: a sweep may have {MAX_TRIALS} trials and {MAX_JOBS} jobs",
            seeds.len()
        )));
    }
    let mut trials = Vec::with_capacity(count);
    for variant in &variants {
        trials.extend(variant.trials(&base, folder)?);
    }
    Ok(Sweep { name, seeds, grams_co2_per_kwh, trials })
}

fn read_name(value: &Value) -> Result<String, Fault> {
    let name = document::composed(&document::read::<String>("name", value)?);
    check_name("name", &name).map_err(|invalid| Fault::at(value, invalid.to_string()))?;
    Ok(name)
}

fn read_seeds(value: &Value) -> Result<Vec<u64>, Fault> {
    let seeds: Vec<u64> = document::read("seeds", value)?;
    if seeds.is_empty() || BTreeSet::from_iter(&seeds).len() < seeds.len() {
        return Err(Fault::at(value, "`seeds` must list at least one seed, and each only once"));
    }
    Ok(seeds)
}

fn read_carbon_intensity(value: &Value) -> Result<f64, Fault> {
    let grams: f64 = document::read(CARBON_INTENSITY, value)?;
    // No grid is below 2 without being 0, so such a figure is in kilograms.
    if grams == 0.0 || (2.0..=5000.0).contains(&grams) {
        return Ok(grams);
    }
    Err(Fault::at(
        value,
        format!("`{CARBON_INTENSITY}` is in grams, and must be 0 or from 2 to 5000, not {grams}"),
    ))
}

fn read_variants<'a>(value: &Value<'a>, space: &[Axis<'a>]) -> Result<Vec<Variant<'a>>, Fault> {
    let tables = value.get_ref().as_array().filter(|tables| !tables.is_empty());
    let tables = tables.ok_or_else(|| Fault::at(value, "each variant is a table headed `[[variants]]`"))?;
    let mut names = BTreeSet::new();
    let read = |table| {
        let variant = Variant::read(table, space)?;
        if !names.insert(variant.name.clone()) {
            return Err(Fault::at(table, format!("there is already a variant named `{}`", variant.name)));
        }
        Ok(variant)
    };
    tables.iter().map(read).collect()
}

struct Variant<'a> {
    name: String,
    overrides: DeTable<'a>,
    axes: Vec<Axis<'a>>,
}

impl<'a> Variant<'a> {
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
        Ok(Self { name, overrides, axes })
    }

    fn trials(&self, base: &DeTable<'a>, folder: &Path) -> Result<Vec<Trial>, Fault> {
        let mut seen = HashMap::new();
        let trial = |index| {
            let trial = self.trial(base, index, folder)?;
            match seen.insert(json!(trial.settings).to_string(), index) {
                None => Ok(trial),
                Some(earlier) => Err(self.repeated(earlier, index)),
            }
        };
        (0..space::size(&self.axes)).map(trial).collect()
    }

    fn trial(&self, base: &DeTable<'a>, index: usize, folder: &Path) -> Result<Trial, Fault> {
        let mut table = base.clone();
        // The variant goes last, so that what it fixes survives an axis that sets a whole table.
        for (key, value) in space::point(&self.axes, index) {
            document::overlay(&mut table, &document::nest(key, value));
        }
        document::overlay(&mut table, &self.overrides);
        let settings = document::settings(&table, folder).map_err(|fault| match self.name.as_str() {
            DEFAULT_VARIANT => fault,
            name => Fault { message: format!("{} (variant `{name}`)", fault.message), ..fault },
        })?;
        let params = space::point(&self.axes, index)
            .map(|(key, value)| Ok((key.to_string(), document::read(key.get_ref(), value)?)))
            .collect::<Result<_, Fault>>()?;
        Ok(Trial { variant: self.name.clone(), number: index as u32 + 1, params, settings })
    }

    /// The error for two points of the grid that come to the same settings.
    fn repeated(&self, earlier: usize, later: usize) -> Fault {
        let mut pairs = space::point(&self.axes, earlier).zip(space::point(&self.axes, later));
        let (_, (key, value)) =
            pairs.find(|((_, a), (_, b))| a.span() != b.span()).expect("two points differ");
        Fault::at(value, format!("two values of `{key}` give variant `{}` the same settings", self.name))
    }
}
