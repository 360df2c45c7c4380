//! A `space` table: its axes, and the values that a point gives them.

use sedcoord_search::{Dimension, Point};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::document::{self, Key, Value};
use crate::error::Fault;
use crate::keys;
use crate::range::Range;

/// One setting and the values to try.
#[derive(Clone)]
pub(crate) struct Axis<'a> {
    pub key: Key<'a>,
    values: Values<'a>,
}

#[derive(Clone)]
enum Values<'a> {
    List(Vec<Value<'a>>),
    Range(Spanned<Range>),
}

impl Axis<'_> {
    /// A list's values are known by their index.
    pub fn dimension(&self) -> Dimension {
        match &self.values {
            Values::Range(range) => range.get_ref().dimension(),
            // A search can tell that 64 lies between 32 and 128.
            Values::List(values) if is_ordered(values) => {
                Dimension::Integer { low: 0, high: values.len() as i64 - 1, log: false }
            }
            Values::List(values) => Dimension::Choice(values.len()),
        }
    }

    /// The coordinates that stand for all: each of a list, and the ends of a range.
    pub fn landmarks(&self) -> Vec<f64> {
        match &self.values {
            Values::List(values) => (0..values.len()).map(|index| index as f64).collect(),
            Values::Range(_) => self.dimension().ends().to_vec(),
        }
    }

    /// The value at `coordinate`, placed where the file gives it. One from a range is written into `text`.
    pub fn value<'b>(&'b self, coordinate: f64, text: &'b mut String) -> Value<'b> {
        match &self.values {
            Values::List(values) => values[coordinate as usize].clone(),
            Values::Range(range) => {
                *text = range.get_ref().literal(coordinate);
                document::literal(text, range.span())
            }
        }
    }
}

fn is_ordered(values: &[Value]) -> bool {
    let numbers: Option<Vec<f64>> = values.iter().map(|value| document::read("", value).ok()).collect();
    numbers
        .is_some_and(|numbers| numbers.len() > 2 && (numbers.is_sorted() || numbers.iter().rev().is_sorted()))
}

/// The axes of a `space` table, in the order written.
pub(crate) fn axes<'a>(space: Option<&Value<'a>>) -> Result<Vec<Axis<'a>>, Fault> {
    let mut axes = Vec::new();
    if let Some(space) = space {
        collect(document::as_table("space", space)?, "", &mut axes)?;
    }
    Ok(axes)
}

/// A dotted key without quotes is a nested table to TOML; both spellings name the same setting.
fn collect<'a>(table: &DeTable<'a>, prefix: &str, axes: &mut Vec<Axis<'a>>) -> Result<(), Fault> {
    for (part, value) in table {
        let name = format!("{prefix}{}", part.get_ref());
        let key = Spanned::new(part.span(), name.clone().into());
        let refuse = |reason: &str| Err(Fault::at(value, format!("`{name}` {reason}")));
        let values = match value.get_ref() {
            DeValue::Table(inner) if Range::is_meant(&name, inner) => {
                Values::Range(Spanned::new(value.span(), Range::read(&key, value)?))
            }
            DeValue::Table(inner) => {
                collect(inner, &format!("{name}."), axes)?;
                continue;
            }
            DeValue::Array(values) if !values.is_empty() => {
                values.iter().try_for_each(|value| keys::check_settings(&document::nest(&key, value)))?;
                Values::List(values.to_vec())
            }
            _ => return refuse("is in a space, so it needs a list of the values to try, or a range"),
        };
        if axes.iter().any(|axis| axis.key == key) {
            return refuse("is in the space twice");
        }
        axes.push(Axis { key, values });
    }
    Ok(())
}

/// Every combination, with the last axis changing fastest.
pub(crate) fn grid(axes: &[Axis]) -> Result<impl ExactSizeIterator<Item = Point> + use<>, Fault> {
    let size = |axis: &Axis| match &axis.values {
        Values::List(values) => Ok(values.len()),
        Values::Range(range) => range.get_ref().steps().ok_or_else(|| {
            let advice = "list its values, give it a `step`, or set `search.method` to \"random\" or \"tpe\"";
            Fault::at(range, format!("`{}` is a range, which a grid cannot cover: {advice}", axis.key))
        }),
    };
    let sizes: Vec<usize> = axes.iter().map(size).collect::<Result<_, _>>()?;
    let product = |sizes: &[usize]| sizes.iter().copied().fold(1, usize::saturating_mul);
    Ok((0..product(&sizes)).map(move |index| {
        (0..sizes.len()).map(|axis| (index / product(&sizes[axis + 1..]) % sizes[axis]) as f64).collect()
    }))
}
