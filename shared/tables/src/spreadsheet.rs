//! Keeping users' text from being run as a formula when a table is opened in a spreadsheet.
//!
//! Such text is written after an apostrophe, which the readers take off again.

use std::borrow::Cow;

/// The characters with which a spreadsheet starts a formula. East Asian versions take the wide ones too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Text that already has apostrophes before such a character counts too, so that it can be told from escaped text.
fn needs_escape(text: &str) -> bool {
    text.trim_start_matches('\'').trim_start().starts_with(FORMULA_STARTS)
}

/// `text` as a cell that no spreadsheet runs, and that the readers here turn back into `text`.
///
/// ```
/// # use sedcoord_tables::escape_formula;
/// assert_eq!([escape_formula("=1+1"), escape_formula("Owl")], ["'=1+1", "Owl"]);
/// ```
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    if needs_escape(text) { format!("'{text}").into() } else { text.into() }
}

/// Whether a formula follows a comma or a semicolon in `text`. A spreadsheet that splits cells there would run it,
/// unless the cell is quoted.
pub fn holds_inner_formula(text: &str) -> bool {
    text.split([',', ';']).skip(1).any(|part| part.trim_start_matches([' ', '"']).starts_with(FORMULA_STARTS))
}

/// Undoes [`escape_formula`].
#[inline]
pub(crate) fn unescape_formula(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_escape(text)).unwrap_or(cell)
}
