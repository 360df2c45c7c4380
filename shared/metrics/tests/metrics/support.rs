//! Small made-up inputs.

use std::path::{Path, PathBuf};

use sedcoord_metrics::files::{Durations, Inputs, Request, Source};
use sedcoord_metrics::{
    Clip, Detections, Evaluation, Event, FrameScores, Options, Output, Result, Scores, Truth,
};

/// A class, an onset and an offset.
pub type Row = (usize, f64, f64);

pub fn events(rows: &[Row]) -> Vec<Event> {
    rows.iter().map(|&(class, onset, offset)| Event { class, onset, offset }).collect()
}

pub fn class_names(count: usize) -> Vec<String> {
    ["Cat", "Dog", "Speech", "Water"][..count].iter().map(|&name| name.into()).collect()
}

pub fn truth(classes: usize, duration: f64, clips: &[&[Row]]) -> Truth {
    let clips = clips.iter().enumerate().map(|(index, rows)| Clip {
        name: format!("{index}.wav"),
        duration,
        events: events(rows),
    });
    Truth::new(class_names(classes), clips).unwrap()
}

/// Frames of `seconds` each, with one list of scores for each class.
pub fn frames(seconds: f64, classes: &[&[f64]]) -> FrameScores {
    let edges = (0..=classes[0].len()).map(|frame| frame as f64 * seconds).collect();
    FrameScores::from_classes(edges, classes.iter().map(|scores| scores.to_vec())).unwrap()
}

pub fn score_detections(truth: &Truth, clips: &[&[Row]]) -> Scores {
    let points = [Detections::new(truth.classes().len(), clips.iter().map(|rows| events(rows))).unwrap()];
    let output = Output::Detections { points: &points, for_f1: Some(&points[0]) };
    Evaluation::new(truth, output, Options::default()).unwrap().scores()
}

pub fn is_close(actual: Option<f64>, expected: Option<f64>) -> bool {
    actual.zip(expected).map_or(actual == expected, |(actual, expected)| (actual - expected).abs() <= 1e-9)
}

#[track_caller]
pub fn assert_close(actual: Option<f64>, expected: impl Into<Option<f64>>) {
    let expected = expected.into();
    assert!(is_close(actual, expected), "{actual:?} is not {expected:?}");
}

pub fn read(truth: &Path, durations: &Path, system: Source, drop_eventless_clips: bool) -> Result<Inputs> {
    Inputs::read(Request {
        drop_eventless_clips,
        ..Request::new(truth, Durations::Table(durations), &[system])
    })
}

/// A folder of tables, written with commas between cells and bars between rows.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, rows)| folder.write(name, rows));
        folder
    }

    pub fn write(&self, name: &str, rows: &str) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, rows.replace(',', "\t").replace('|', "\n")).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, system: Source) -> Result<Inputs> {
        read(&self.path("truth.tsv"), &self.path("durations.tsv"), system, false)
    }

    pub fn read_scores(&self) -> Result<Inputs> {
        self.read(Source::Scores(&self.path("scores")))
    }

    pub fn read_detections(&self) -> Result<Inputs> {
        self.read(Source::Detections(&self.path("detections")))
    }
}

pub fn score_inputs(inputs: &Inputs) -> Scores {
    Evaluation::new(&inputs.truth, inputs.systems[0].output(0.5), Options::default()).unwrap().scores()
}
