//! The ground truth of a test set, and its totals over a sample of the clips.

use std::collections::BTreeSet;

use sedcoord_tables::MAX_SECONDS;

use crate::error::{Error, Result, require};
use crate::event::{Event, Repairs, Span, tidy};

/// One annotated recording.
#[derive(Debug, Clone, PartialEq)]
pub struct Clip {
    /// Its name, for messages.
    pub name: String,
    /// Its length in seconds.
    pub duration: f64,
    /// Its annotations, in any order; there may be none.
    pub events: Vec<Event>,
}

/// The classes and annotated clips that a system is scored against.
#[derive(Debug, Clone)]
pub struct Truth {
    classes: Vec<String>,
    pub(crate) clips: Vec<TruthClip>,
    repairs: Repairs,
}

#[derive(Debug, Clone)]
pub(crate) struct TruthClip {
    pub name: String,
    pub duration: f64,
    /// The classes annotated here, rising.
    pub annotations: Vec<Annotations>,
    /// Whether the system's output for this clip counts.
    pub scored: bool,
    /// False for a clip that only a table of durations names.
    pub listed: bool,
}

/// One class's events in one clip.
#[derive(Debug, Clone)]
pub(crate) struct Annotations {
    pub class: usize,
    pub spans: Vec<Span>,
    /// The total length of the first 0, 1, 2, … spans.
    pub running_length: Vec<f64>,
}

impl Annotations {
    pub const NONE: &Self = &Self { class: usize::MAX, spans: Vec::new(), running_length: Vec::new() };

    fn new(events: &[Event]) -> Self {
        let spans: Vec<Span> = events.iter().map(Event::span).collect();
        let mut running_length = vec![0.0];
        for (before, span) in spans.iter().enumerate() {
            running_length.push(running_length[before] + span.length());
        }
        Self { class: events[0].class, spans, running_length }
    }
}

impl TruthClip {
    pub fn of(&self, class: usize) -> &Annotations {
        self.annotations.iter().find(|annotations| annotations.class == class).unwrap_or(Annotations::NONE)
    }
}

impl Truth {
    /// Checks the clips. Annotations of one class that overlap or repeat are merged, and those of no length are
    /// dropped; [`Self::repairs`] counts both. A system's output must follow the order of `clips` and `classes`.
    pub fn new(classes: Vec<String>, clips: impl IntoIterator<Item = Clip>) -> Result<Self> {
        require(classes.iter().collect::<BTreeSet<_>>().len() == classes.len(), || {
            "two classes have the same name".into()
        })?;
        let mut repairs = Repairs::default();
        let check = |Clip { name, duration, mut events }| {
            require(duration > 0.0 && duration <= MAX_SECONDS, || {
                format!("{name:?} cannot last {duration} s")
            })?;
            tidy(&mut events, classes.len(), &mut repairs)
                .map_err(|cause| Error::Invalid(format!("{name:?}: {cause}")))?;
            let annotations = events.chunk_by(|a, b| a.class == b.class).map(Annotations::new).collect();
            Ok(TruthClip { name, duration, annotations, scored: true, listed: true })
        };
        let clips = clips.into_iter().map(check).collect::<Result<_>>()?;
        Ok(Self { classes, clips, repairs })
    }

    /// With `true`, ignores the output for clips without events, as the DCASE recipes do. Their duration leaves
    /// the total for threshold-independent PSDS, and stays in it for operating-point PSDS.
    #[must_use]
    pub fn drop_eventless_clips(mut self, drop: bool) -> Self {
        for clip in &mut self.clips {
            clip.scored = !(drop && clip.annotations.is_empty());
        }
        self
    }

    /// The class names.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The clip names.
    pub fn clip_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.clips.iter().map(|clip| clip.name.as_str())
    }

    /// How many annotations were merged or dropped.
    pub fn repairs(&self) -> Repairs {
        self.repairs
    }

    /// The classes without an annotation, which PSDS and the macro means leave out.
    pub fn unannotated_classes(&self) -> Vec<&str> {
        let counted = self.classes.iter().zip(Sample::whole(self).annotations);
        counted.filter(|&(_, count)| count == 0).map(|(class, _)| class.as_str()).collect()
    }

    /// The clips whose output counts, each with its index.
    pub(crate) fn scored_clips(&self) -> impl Iterator<Item = (usize, &TruthClip)> {
        self.clips.iter().enumerate().filter(|(_, clip)| clip.scored)
    }

    /// Checks that an output has this shape.
    pub(crate) fn require_shape(&self, clips: usize, mut classes: impl Iterator<Item = usize>) -> Result<()> {
        require(clips == self.clips.len(), || {
            format!("there is output for {clips} clips, but ground truth for {}", self.clips.len())
        })?;
        require(classes.all(|count| count == self.classes.len()), || {
            format!("the output does not have the ground truth's {} classes", self.classes.len())
        })
    }
}

/// The clips, each taken some number of times, and the totals that rates are divided by.
#[derive(Debug, Clone)]
pub(crate) struct Sample {
    /// How often each clip is taken.
    pub weights: Vec<u32>,
    /// The number of annotations of each class.
    pub annotations: Vec<usize>,
    /// The total length of each class's annotations.
    pub annotated_seconds: Vec<f64>,
    /// The total duration.
    pub seconds: f64,
    /// The total duration of the clips whose output counts.
    pub scored_seconds: f64,
}

impl Sample {
    pub fn whole(truth: &Truth) -> Self {
        Self::new(truth, vec![1; truth.clips.len()])
    }

    pub fn new(truth: &Truth, weights: Vec<u32>) -> Self {
        let mut annotations = vec![0; truth.classes.len()];
        let mut annotated_seconds = vec![0.0; truth.classes.len()];
        let (mut seconds, mut scored_seconds) = (0.0, 0.0);
        for (clip, &weight) in truth.clips.iter().zip(&weights) {
            seconds += f64::from(weight) * clip.duration;
            if clip.scored {
                scored_seconds += f64::from(weight) * clip.duration;
            }
            for Annotations { class, spans, running_length } in &clip.annotations {
                annotations[*class] += weight as usize * spans.len();
                annotated_seconds[*class] += f64::from(weight) * running_length[spans.len()];
            }
        }
        Self { weights, annotations, annotated_seconds, seconds, scored_seconds }
    }
}
