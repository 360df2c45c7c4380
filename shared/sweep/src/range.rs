//! A range in a space, such as `{ log_uniform = [1e-4, 3e-3] }`.

use schemars::JsonSchema;
use sedcoord_search::Dimension;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::DeTable;

use crate::document::{self, Key, Value};
use crate::error::Fault;
use crate::{Settings, keys};

/// Far beyond any setting, and low enough that whole numbers and their count stay exact.
const MAX_MAGNITUDE: f64 = 1e12;
const FORMS: &str =
    "`{ uniform = [LOW, HIGH] }`, which may have a `step`, or `{ log_uniform = [LOW, HIGH] }`";

/// A range of values, with both ends included.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Written {
    /// The lowest and the highest value.
    #[schemars(length(equal = 2))]
    uniform: Option<Vec<f64>>,
    /// The lowest and the highest value, on a log scale.
    #[schemars(length(equal = 2))]
    log_uniform: Option<Vec<f64>>,
    /// The distance between the values of a `uniform` range.
    step: Option<f64>,
}

/// Both ends are included.
#[derive(Clone)]
pub(crate) struct Range {
    low: f64,
    high: f64,
    log: bool,
    step: Option<f64>,
    /// The setting takes whole numbers only.
    whole: bool,
}

impl Range {
    /// Whether `table`, under the dotted `key` of a space, is an attempt at a range and not more of the key.
    pub fn is_meant(key: &str, table: &DeTable) -> bool {
        table.keys().any(|name| name.get_ref().ends_with("uniform")) || keys::is_number(key)
    }

    pub fn read(key: &Key, value: &Value) -> Result<Self, Fault> {
        let refuse = |reason: &str| Err(Fault::at(value, format!("`{key}` {reason}")));
        let (ends, log, step) = match document::read(key.get_ref(), value) {
            Ok(Written { uniform: Some(ends), log_uniform: None, step }) if ends.len() == 2 => {
                (ends, false, step)
            }
            Ok(Written { uniform: None, log_uniform: Some(ends), step: None }) if ends.len() == 2 => {
                (ends, true, None)
            }
            _ => return refuse(&format!("needs a list of values, or a range: {FORMS}")),
        };
        let (low, high, whole) = (ends[0], ends[1], takes_whole_numbers(key, value)?);
        if !(-MAX_MAGNITUDE <= low && low < high && high <= MAX_MAGNITUDE) {
            refuse("needs a range from a lower number to a higher one, within ±1e12")
        } else if log && low <= 0.0 {
            refuse("is on a log scale, so its range must start above 0")
        } else if step.is_some_and(|step| !(1.0..=MAX_MAGNITUDE).contains(&((high - low) / step + 1e-9))) {
            refuse("needs a `step` above 0 and no longer than its range")
        } else if whole && [low, high].into_iter().chain(step).any(|number| number.fract() != 0.0) {
            refuse("takes no fractions, so its range must be of whole numbers")
        } else {
            Ok(Self { low, high, log, step, whole })
        }
    }

    /// How many values it has, if it has a step. The margin keeps rounding from losing the last.
    pub fn steps(&self) -> Option<usize> {
        self.step.map(|step| ((self.high - self.low) / step + 1e-9) as usize + 1)
    }

    /// With a step, values are known by their index.
    pub fn dimension(&self) -> Dimension {
        let Self { low, high, log, .. } = *self;
        match self.steps() {
            Some(steps) => Dimension::Integer { low: 0, high: steps as i64 - 1, log },
            None if self.whole => Dimension::Integer { low: low as i64, high: high as i64, log },
            None => Dimension::Real { low, high, log },
        }
    }

    /// The value at `coordinate`, as TOML.
    pub fn literal(&self, coordinate: f64) -> String {
        let value = self.step.map_or(coordinate, |step| self.low + coordinate * step);
        match self.step {
            _ if self.whole => format!("{value:.0}"),
            // Three steps of 0.1 are to make 0.3.
            Some(_) => format!("{value:.12e}"),
            None => format!("{value:e}"),
        }
    }
}

/// Asks the setting's own type, by offering it a fraction and a whole number.
fn takes_whole_numbers(key: &Key, range: &Value) -> Result<bool, Fault> {
    let [fraction, whole] =
        ["0.5", "1"].map(|number| document::nest(key, &document::literal(number, range.span())));
    keys::check_settings(&fraction)?;
    // A setting on its own may be refused either way, for lack of another in its table.
    let refusal = |table| Settings::deserialize(Spanned::new(0..0, table).into_deserializer()).err();
    Ok(refusal(fraction).map(|error| error.to_string()) != refusal(whole).map(|error| error.to_string()))
}
