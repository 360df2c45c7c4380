//! A system's events at one operating point.

use crate::error::Result;
use crate::event::{Event, Repairs, Timeline};

/// The events that a system detects in every clip, at one threshold.
#[derive(Debug, Clone, PartialEq)]
pub struct Detections {
    pub(crate) clips: Vec<Timeline>,
    pub(crate) class_count: usize,
    repairs: Repairs,
}

impl Detections {
    /// Takes each clip's events, in the ground truth's order of clips. Events of one class that overlap or repeat
    /// are merged, and those of no length are dropped.
    pub fn new(class_count: usize, clips: impl IntoIterator<Item = Vec<Event>>) -> Result<Self> {
        let mut repairs = Repairs::default();
        let timelines = clips.into_iter().map(|events| Timeline::new(events, class_count, &mut repairs));
        Ok(Self { clips: timelines.collect::<Result<_>>()?, class_count, repairs })
    }

    /// How many events were merged or dropped.
    pub fn repairs(&self) -> Repairs {
        self.repairs
    }
}
