//! A search space, and the points of its grid.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::document::{self, Key, Value};
use crate::error::Fault;
use crate::keys;

/// One setting and the values to try.
#[derive(Clone)]
pub(crate) struct Axis<'a> {
    pub key: Key<'a>,
    pub values: Vec<Value<'a>>,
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
        match value.get_ref() {
            DeValue::Table(inner) if inner.keys().any(|key| key.get_ref().ends_with("uniform")) => {
                return refuse(
                    "is a range, but this version of sedcoord searches grids only: list the values",
                );
            }
            DeValue::Table(inner) => collect(inner, &format!("{name}."), axes)?,
            DeValue::Array(values) if !values.is_empty() => {
                if axes.iter().any(|axis| axis.key == key) {
                    return refuse("is in the space twice");
                }
                values.iter().try_for_each(|value| keys::check_settings(&document::nest(&key, value)))?;
                axes.push(Axis { key, values: values.to_vec() });
            }
            _ => return refuse("is in a space, so it needs a list of the values to try"),
        }
    }
    Ok(())
}

/// The number of points in the grid.
pub(crate) fn size(axes: &[Axis]) -> usize {
    axes.iter().fold(1, |size, axis| size.saturating_mul(axis.values.len()))
}

/// The value of each axis at point `index`. The last axis changes fastest.
pub(crate) fn point<'a, 'b>(
    axes: &'b [Axis<'a>],
    index: usize,
) -> impl Iterator<Item = (&'b Key<'a>, &'b Value<'a>)> {
    axes.iter().enumerate().map(move |(position, axis)| {
        (&axis.key, &axis.values[index / size(&axes[position + 1..]) % axis.values.len()])
    })
}
