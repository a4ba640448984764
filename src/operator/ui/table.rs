//! Plain tables for a terminal or a pipe.

use comfy_table::{Table, presets};

use crate::shared::text::one_line;

/// Lays out rows as left-aligned columns, two spaces apart. Each cell is made safe for a terminal.
pub fn table<Row: AsRef<[String]>>(rows: &[Row]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.as_ref().iter().map(|cell| one_line(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::table;

    #[test]
    fn columns_line_up_on_the_screen_and_no_cell_breaks_its_row() {
        let rows = [["名前", "x", ""], ["a\nb", "", "end"]].map(|row| row.map(String::from));
        assert_eq!(table(&rows), "名前  x\na\\nb     end");
    }
}
