//! The options that say what the columns of users' tables hold. They are those of a set in a sweep file.

use sedcoord_tables::Options;

/// What `coord init` and `coord score` are told about tables whose headers do not show it.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Columns, for the tables that have one of that name")]
pub struct ColumnArgs {
    /// The column that names the recordings
    #[arg(long, value_name = "NAME")]
    filename_column: Option<String>,
    /// The column of the events' starts, in seconds
    #[arg(long, value_name = "NAME")]
    onset_column: Option<String>,
    /// The column of the events' ends, in seconds
    #[arg(long, value_name = "NAME")]
    offset_column: Option<String>,
    /// The column of labels
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// The column of confidences, or `none` to use no such column of the annotations
    #[arg(long, value_name = "NAME")]
    confidence_column: Option<String>,
    /// The label of events that have none
    #[arg(long, value_name = "LABEL")]
    default_label: Option<String>,
}

impl ColumnArgs {
    /// The options as the readers take them.
    pub fn options(&self) -> Options {
        Options {
            filename_column: self.filename_column.clone(),
            onset_column: self.onset_column.clone(),
            offset_column: self.offset_column.clone(),
            label_column: self.label_column.clone(),
            confidence_column: self.confidence_column.clone(),
            default_label: self.default_label.clone(),
        }
    }
}
