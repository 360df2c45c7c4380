//! The detections on standard output, recording by recording.

use sedcoord_metrics::Event;
use sedcoord_outputs::tables;
use serde_json::json;

use crate::output::print;

pub enum Listing {
    Table,
    Json { is_empty: bool },
}

impl Listing {
    pub fn begin(json: bool) -> anyhow::Result<Self> {
        print(if json { "[" } else { tables::DETECTIONS_HEADER })?;
        Ok(if json { Self::Json { is_empty: true } } else { Self::Table })
    }

    pub fn add(&mut self, clip: &str, events: &[Event], classes: &[String]) -> anyhow::Result<()> {
        events.iter().try_for_each(|event| match self {
            Self::Table => print(&tables::detection(clip, event, classes)),
            Self::Json { is_empty } => {
                let Event { class, onset, offset } = *event;
                let row = json!({"filename": clip, "onset": onset, "offset": offset, "event_label": classes[class]});
                print(&format!("{}\n  {row}", if std::mem::take(is_empty) { "" } else { "," }))
            }
        })
    }

    pub fn end(self) -> anyhow::Result<()> {
        print(if matches!(self, Self::Table) { "" } else { "\n]\n" })
    }
}
