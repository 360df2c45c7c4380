//! Reading a sweep file into its trials.

mod further;
mod resubmission;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use sedcoord_search::Point;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toml::de::DeTable;

use crate::data::Folders;
use crate::defaults::Defaults;
use crate::document::{self, Value};
use crate::error::Fault;
use crate::validate::check_name;
use crate::variant::{self, Base, Variant};
use crate::{Error, Meter, Scheduling, Search, Settings, keys, schema};
pub use further::VariantSearch;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TRIALS: usize = 5000;
const MAX_JOBS: usize = 100_000;
const CARBON_INTENSITY: &str = "energy.grams_co2_per_kwh";
pub(crate) const DEFAULT_SEED: u64 = 42;

/// A checked sweep. Every trial runs once with each seed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// What commands call it.
    pub name: String,
    /// Distinct, and at least one.
    pub seeds: Vec<u64>,
    /// The grid's carbon intensity. It is no setting of any trial, so changing it runs nothing again.
    pub grams_co2_per_kwh: Option<f64>,
    /// How trials are chosen and stopped.
    pub search: Search,
    /// Its standing among the other sweeps on a cluster.
    pub scheduling: Scheduling,
    trials: Vec<Trial>,
    variants: Vec<VariantSearch>,
    /// The file's text, and where its paths start. A stored sweep has them only if TPE makes further trials.
    source: Option<(String, Folders)>,
    #[serde(default)]
    defaults: Defaults,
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
    /// Where it lies in its variant's space.
    pub point: Point,
    /// Every setting, with absolute paths.
    pub settings: Settings,
    /// The file states no `data.validation_share`, so its author may not expect recordings to be held out.
    #[serde(default)]
    pub has_default_validation_share: bool,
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

    /// The trials that depend on no result, variant by variant in the order written. Only TPE has others.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// How inference energy is measured, which is the same for every trial.
    pub fn meter(&self) -> &Meter {
        &self.trials[0].settings.meter
    }

    /// Adds a trial after the others.
    pub fn add_trial(&mut self, trial: Trial) {
        self.trials.push(trial);
    }

    /// Checks a sweep that was not read from a file, as one that comes over the network.
    pub fn validate(&self) -> Result<(), String> {
        check_size(self.trials.len(), self.seeds.len())?;
        let trial =
            |trial: &Trial| check_name("variants", &trial.variant).and_then(|()| trial.settings.validate());
        let checked = check_name("name", &self.name).and_then(|()| self.scheduling.validate());
        checked
            .and_then(|()| self.trials.iter().try_for_each(trial))
            .map_err(|invalid| invalid.to_string())?;
        if self.has_sound_search() {
            Ok(())
        } else {
            Err("its trials do not match its search; submit it with the coordinator's release".into())
        }
    }
}

fn read_sweep(text: &str, path: &Path) -> Result<Sweep, Fault> {
    let path = std::path::absolute(path).map_err(|error| Fault::new(error.to_string()))?;
    let folder = path.parent().filter(|folder| folder.to_str().is_some());
    let folder = folder.ok_or_else(|| Fault::new("the path of the sweep file's folder must be UTF-8"))?;
    let home = std::env::home_dir().filter(|home| home.to_str().is_some());
    read_in(text, Folders { file: folder.to_owned(), home }, Defaults::LATEST)
}

fn read_in(text: &str, folders: Folders, defaults: Defaults) -> Result<Sweep, Fault> {
    let file = parse(text)?;
    keys::check_settings_and(&file, own_keys())?;
    let name = read_name(file.get("name").ok_or_else(|| Fault::new("the sweep needs a `name`"))?)?;
    let seeds = file.get("seeds").map_or(Ok(vec![DEFAULT_SEED]), read_seeds)?;
    let grams_co2_per_kwh = document::find(&file, CARBON_INTENSITY).map(read_carbon_intensity).transpose()?;
    let scheduling = file.get("scheduling").map(read_scheduling).transpose()?.unwrap_or_default();
    let (base, variants) = read_experiment(file, &folders, defaults)?;

    let sizes: Vec<usize> =
        variants.iter().map(|variant| variant.size(&base.search)).collect::<Result<_, _>>()?;
    let count = sizes.iter().copied().fold(0, usize::saturating_add);
    check_size(count, seeds.len()).map_err(Fault::new)?;
    let (mut trials, mut searches) = (Vec::with_capacity(count), Vec::new());
    let is_tpe = base.search.method == crate::Method::Tpe;
    for (variant, size) in variants.iter().zip(sizes) {
        let own = variant.first_trials(&base)?;
        searches.push(VariantSearch {
            name: variant.name.clone(),
            first_trials: trials.len()..trials.len() + own.len(),
            most_trials: if is_tpe { size } else { own.len() },
            rungs: if size > 1 { base.search.rungs(&own) } else { Vec::new() },
            space: if is_tpe { variant.describe()? } else { serde_json::Value::Null },
        });
        trials.extend(own);
    }
    let source = Some((text.to_owned(), folders.clone()));
    Ok(Sweep {
        name,
        seeds,
        grams_co2_per_kwh,
        search: base.search,
        scheduling,
        trials,
        variants: searches,
        source,
        defaults,
    })
}

fn parse(text: &str) -> Result<DeTable<'_>, Fault> {
    let mut file = DeTable::parse(text)?.into_inner();
    schema::lower_choices(&mut file);
    Ok(file)
}

fn check_size(trials: usize, seeds: usize) -> Result<(), String> {
    match trials.saturating_mul(seeds) {
        0 => Err("it has no jobs".into()),
        jobs if trials > MAX_TRIALS || jobs > MAX_JOBS => Err(format!(
            "{trials} trials with {seeds} seeds is too many: a sweep may have {MAX_TRIALS} trials and {MAX_JOBS} jobs"
        )),
        _ => Ok(()),
    }
}

fn read_scheduling(value: &Value) -> Result<Scheduling, Fault> {
    let scheduling: Scheduling = document::read("scheduling", value)?;
    scheduling.validate().map_err(|invalid| Fault::at(value, invalid.to_string()))?;
    Ok(scheduling)
}

/// The top-level keys that are not settings.
pub(crate) fn own_keys() -> serde_json::Value {
    json!({"name": 0, "seeds": 0, "variants": 0, "space": 0, "search": Search::default(),
        "energy": {"grams_co2_per_kwh": 0}, "scheduling": Scheduling::default()})
}

/// The part of a file that its trials are made from.
fn read_experiment<'a>(
    mut table: DeTable<'a>,
    folders: &'a Folders,
    defaults: Defaults,
) -> Result<(Base<'a>, Vec<Variant<'a>>), Fault> {
    let search = table.get("search").map_or(Ok(Search::default()), Search::read)?;
    let variants = variant::read_all(table.remove("variants"), table.remove("space"))?;
    for key in own_keys().as_object().into_iter().flat_map(serde_json::Map::keys) {
        table.remove(key.as_str());
    }
    Ok((Base { table, folders, defaults, search }, variants))
}

pub(crate) fn read_name(value: &Value) -> Result<String, Fault> {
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
