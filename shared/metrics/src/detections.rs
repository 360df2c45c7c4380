//! A system's events at one operating point.

use crate::error::Result;
use crate::event::{Event, Repairs, Span, tidy};
use crate::truth::Truth;

/// The events that a system detects in every clip, at one threshold.
#[derive(Debug, Clone, PartialEq)]
pub struct Detections {
    /// Kept by class and in one piece, which is how they are counted.
    classes: Vec<ClassDetections>,
    clip_count: usize,
    repairs: Repairs,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct ClassDetections {
    spans: Vec<Span>,
    /// The clip of each span, rising.
    clips: Vec<usize>,
}

impl Detections {
    /// Takes each clip's events, in the ground truth's order of clips. Events of one class that overlap or repeat
    /// are merged, and those of no length are dropped.
    pub fn new(class_count: usize, clips: impl IntoIterator<Item = Vec<Event>>) -> Result<Self> {
        let mut all = Self::without_clips(class_count);
        clips.into_iter().try_for_each(|mut events| all.add_clip(&mut events))?;
        Ok(all)
    }

    pub(crate) fn without_clips(class_count: usize) -> Self {
        Self {
            classes: vec![ClassDetections::default(); class_count],
            clip_count: 0,
            repairs: Repairs::default(),
        }
    }

    /// Takes the next clip's `events`, and leaves the list empty for the one after.
    pub(crate) fn add_clip(&mut self, events: &mut Vec<Event>) -> Result<()> {
        tidy(events, self.classes.len(), &mut self.repairs)?;
        for event in events.drain(..) {
            self.classes[event.class].spans.push(event.span());
            self.classes[event.class].clips.push(self.clip_count);
        }
        self.clip_count += 1;
        Ok(())
    }

    /// Whether nothing is detected.
    pub fn is_empty(&self) -> bool {
        self.classes.iter().all(|class| class.spans.is_empty())
    }

    /// How many events were merged or dropped.
    pub fn repairs(&self) -> Repairs {
        self.repairs
    }

    pub(crate) fn require_shape_of(&self, truth: &Truth) -> Result<()> {
        truth.require_shape(self.clip_count, [self.classes.len()].into_iter())
    }

    pub(crate) fn of_class(&self, class: usize) -> ClipByClip<'_> {
        ClipByClip { spans: &self.classes[class].spans, clips: &self.classes[class].clips }
    }
}

/// The detections of one class that have not been asked for yet.
pub(crate) struct ClipByClip<'a> {
    spans: &'a [Span],
    clips: &'a [usize],
}

impl<'a> ClipByClip<'a> {
    /// The detections in `clip`, in time order. Each call must be for a later clip than the last.
    #[inline]
    pub fn take(&mut self, clip: usize) -> &'a [Span] {
        // Most clips have no detection of most classes.
        if self.clips.first().is_none_or(|&next| next > clip) {
            return &[];
        }
        let start = self.clips.iter().take_while(|&&other| other < clip).count();
        let end = start + self.clips[start..].iter().take_while(|&&other| other == clip).count();
        let taken = &self.spans[start..end];
        *self = Self { spans: &self.spans[end..], clips: &self.clips[end..] };
        taken
    }
}
