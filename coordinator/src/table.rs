//! Text for a terminal.

use comfy_table::{CellAlignment, Table};

/// Rows under a header. The first `names` columns are set to the left, and the numbers after them to the right.
pub(crate) fn table(
    header: impl IntoIterator<Item = impl ToString>,
    names: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_preset(comfy_table::presets::NOTHING)
        .set_header(header.into_iter().map(|cell| cell.to_string()));
    table.add_rows(
        rows.into_iter().map(|row| row.into_iter().map(|cell| cell.replace(char::is_control, " "))),
    );
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < names { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

/// Text from files, logs or other processes, made unable to drive a terminal. Further lines are indented.
pub(crate) fn printable(text: &str) -> String {
    text.lines().map(|line| line.replace(char::is_control, " ")).collect::<Vec<_>>().join("\n    ")
}

/// Text that a spreadsheet will not run as a formula, and that cannot drive a terminal.
pub(crate) fn spreadsheet_text(text: &str) -> String {
    sedcoord_tables::escape_formula(&text.replace(char::is_control, " ")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_never_reach_the_terminal() {
        assert_eq!(printable("a\x1b[2J\r\nb"), "a [2J\n    b");
        assert_eq!(table(["Name", "N"], 1, [vec!["a\nb\x07".into(), "10".into()]]), "Name   N\na b   10");
    }
}
