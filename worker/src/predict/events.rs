//! From frames to events, a block at a time.

use sedcoord_metrics::{Event, MAX_MEDIAN_WIDTH, PostProcess};
use sedcoord_outputs::for_metrics;

/// Frames whose events are settled together.
const BLOCK: usize = 8192;
/// Frames to either side of a block that its post-processing sees. It is twice what any median filter needs.
const MARGIN: usize = MAX_MEDIAN_WIDTH + 1;

pub struct Events<'a> {
    postprocess: &'a PostProcess,
    classes: &'a [String],
    threshold: f64,
    edges: Vec<f64>,
    /// `[frames][classes]`.
    scores: Vec<f32>,
    /// How many of the frames held are settled, and only the margin of the next block.
    settled: usize,
    found: Vec<Event>,
    /// Each class's latest event in `found`.
    latest: Vec<Option<usize>>,
}

impl<'a> Events<'a> {
    pub fn new(postprocess: &'a PostProcess, classes: &'a [String], threshold: f64) -> Self {
        let (edges, latest) = (vec![0.0], vec![None; classes.len()]);
        Self {
            postprocess,
            classes,
            threshold,
            edges,
            scores: Vec::new(),
            settled: 0,
            found: Vec::new(),
            latest,
        }
    }

    /// Takes the next frame.
    pub fn add(&mut self, offset: f64, scores: &[f32]) -> anyhow::Result<()> {
        self.edges.push(offset);
        self.scores.extend_from_slice(scores);
        let end = self.settled + BLOCK;
        if self.edges.len() > end + MARGIN {
            self.settle(end)?;
            self.edges.drain(..end - MARGIN);
            self.scores.drain(..(end - MARGIN) * self.classes.len());
            self.settled = MARGIN;
        }
        Ok(())
    }

    /// The recording's events by onset.
    pub fn finish(mut self) -> anyhow::Result<Vec<Event>> {
        self.settle(self.edges.len() - 1)?;
        self.found.sort_unstable_by(|a, b| a.onset.total_cmp(&b.onset).then(a.class.cmp(&b.class)));
        Ok(self.found)
    }

    /// Finds the events up to frame `end`, and joins them to those that reached the end of the last block.
    fn settle(&mut self, end: usize) -> anyhow::Result<()> {
        let (from, to) = (self.edges[self.settled], self.edges[end]);
        let unfiltered = for_metrics(&self.edges, &self.scores, self.classes.len())?;
        let events = self.postprocess.apply(self.classes, vec![unfiltered])?[0].decode(self.threshold);
        let within =
            |event: Event| Event { onset: event.onset.max(from), offset: event.offset.min(to), ..event };
        for event in events.into_iter().map(within).filter(|event| event.onset < event.offset) {
            match self.latest[event.class]
                .filter(|&index| self.found[index].offset == from && event.onset == from)
            {
                Some(index) => self.found[index].offset = event.offset,
                None => {
                    self.latest[event.class] = Some(self.found.len());
                    self.found.push(event);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sedcoord_metrics::{Csebb, PerClass};
    use sedcoord_native::random::Key;

    use super::*;

    #[test]
    fn blocks_give_the_events_of_the_whole_recording() {
        let classes = ["short", "long", "always"].map(String::from);
        for frames in [1, BLOCK + MARGIN, 3 * BLOCK + 77] {
            let score = |frame: u64| {
                let level = |length: u64| Key(length).at(frame / length).uniform() as f32;
                [level(2), 0.3 * level(1) + 0.7 * level(90), 0.9]
            };
            let scores = Vec::from_iter((0..frames as u64).flat_map(score));
            let edges = Vec::from_iter((0..=frames).map(|frame| frame as f64 / 16.0));
            let boxes = PostProcess::Csebb(PerClass::all(Csebb::default()));
            for postprocess in [PostProcess::None, PostProcess::median(&classes, &[6, 999, 7]), boxes] {
                let mut events = Events::new(&postprocess, &classes, 0.5);
                edges[1..]
                    .iter()
                    .zip(scores.chunks(3))
                    .for_each(|(&edge, row)| events.add(edge, row).unwrap());
                let mut streamed = events.finish().unwrap();
                streamed.sort_by_key(|event| event.class);
                let whole =
                    postprocess.apply(&classes, vec![for_metrics(&edges, &scores, 3).unwrap()]).unwrap();
                assert!(streamed == whole[0].decode(0.5), "{frames} frames, {postprocess:?}");
            }
        }
    }
}
