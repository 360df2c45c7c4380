//! A condition of `--filter`, such as `train.lr<=1e-3`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::str::FromStr;

use serde_json::Value;

use super::columns::{self, Row};
use crate::BadInput;

/// Longer ones first, since they begin with the shorter.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("!=", &[Less, Greater]),
    ("==", &[Equal]),
    ("=", &[Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
];

#[derive(Debug, Clone)]
pub(super) struct Condition {
    column: String,
    accepted: &'static [Ordering],
    value: String,
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.find(['<', '>', '=', '!']).and_then(|at| {
            let split = |(sign, accepted)| Some((text[at..].strip_prefix(sign)?.trim(), accepted));
            Some((&text[..at], OPERATORS.into_iter().find_map(split)?))
        });
        let (column, (value, accepted)) = parts
            .filter(|(_, (value, _))| !value.is_empty())
            .ok_or("write COLUMN=VALUE, or use one of != < <= > >= and put it all in quotes")?;
        Ok(Self { column: column.into(), accepted, value: value.trim_matches(['"', '\'']).into() })
    }
}

impl Condition {
    /// Which of `rows` meet it. One without the column meets only `!=`.
    pub fn test(&self, rows: &[Row]) -> Result<Vec<bool>, BadInput> {
        let column = columns::find(&self.column, rows)?;
        let number = self.value.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from);
        if number.is_none() && rows.iter().any(|row| row.get(&column).is_some_and(Value::is_number)) {
            return Err(BadInput(format!("`{column}` is a number, and `{}` is not", self.value)));
        }
        let wanted = number.or_else(|| serde_json::from_str(&self.value).ok());
        let meets = |row: &Row| match (row.get(&column), &wanted) {
            (None, _) => self.accepted == [Less, Greater],
            (Some(value), Some(wanted)) if !value.is_string() => {
                self.accepted.contains(&columns::order(value, wanted))
            }
            (Some(value), _) => {
                self.accepted.contains(&columns::text(value).to_lowercase().cmp(&self.value.to_lowercase()))
            }
        };
        Ok(rows.iter().map(meets).collect())
    }
}
