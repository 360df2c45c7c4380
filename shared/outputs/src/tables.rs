//! The text of the challenge's tables, and of Audacity's labels.

use std::borrow::Cow;
use std::fmt::Write;
use std::path::{Component, Path, PathBuf};

use anyhow::ensure;
use sedcoord_metrics::{Event, FrameScores};
use sedcoord_tables::{clip_id, escape_formula, holds_inner_formula};

/// The first line of a table of detections.
pub const DETECTIONS_HEADER: &str = "filename\tonset\toffset\tevent_label\n";

/// A line of a table of detections.
pub fn detection(clip: &str, event: &Event, classes: &[String]) -> String {
    format!("{}\t{}\t{}\t{}\n", cell(clip), event.onset, event.offset, cell(&classes[event.class]))
}

/// A line of a label file. Audacity shows quotes as they stand, so a label is quoted only if it must be: where it
/// would otherwise be read back without quotes of its own, or holds a formula.
pub fn audacity_label(event: &Event, classes: &[String]) -> String {
    let label = &classes[event.class];
    let needs_quotes = label.starts_with('"') && label.ends_with('"') || holds_inner_formula(label);
    let label = if needs_quotes { cell(label) } else { escape_formula(label) };
    format!("{:.6}\t{:.6}\t{label}\n", event.onset, event.offset)
}

/// The first line of a table of frame scores.
pub fn scores_header(classes: &[String]) -> String {
    format!("onset\toffset\t{}\n", Vec::from_iter(classes.iter().map(|class| cell(class))).join("\t"))
}

/// A line of a table of frame scores.
pub fn scores_row(onset: f64, offset: f64, scores: impl IntoIterator<Item = f32>) -> String {
    let mut row = format!("{onset}\t{offset}");
    scores.into_iter().for_each(|score| write!(row, "\t{score}").expect("a string takes any text"));
    row + "\n"
}

/// A whole table of frame scores, from 0 to `seconds`. Boxes give each class edges of its own, so a row ends wherever
/// one of them does, and what lies in no box scores 0.
pub fn scores_table(scores: &FrameScores, classes: &[String], seconds: f64) -> String {
    let tracks = Vec::from_iter((0..classes.len()).map(|class| scores.class(class)));
    let inner = tracks.iter().flat_map(|(edges, _)| edges.iter().copied());
    let mut edges = Vec::from_iter(inner.filter(|&edge| edge > 0.0 && edge < seconds).chain([0.0, seconds]));
    edges.sort_by(f64::total_cmp);
    edges.dedup();
    let rows = edges.windows(2).map(|row| {
        let score = |(edges, scores): &(&[f64], &[f64])| {
            let frame = edges.partition_point(|&edge| edge <= row[0]).checked_sub(1);
            frame.and_then(|frame| scores.get(frame)).map_or(0.0, |&score| score.max(0.0) as f32)
        };
        scores_row(row[0], row[1], tracks.iter().map(score))
    });
    [scores_header(classes)].into_iter().chain(rows).collect()
}

/// The file with this ending that stands for a clip in `folder`. A name that would lead out of it is an error.
pub fn clip_file(folder: &Path, clip: &str, ending: &str) -> anyhow::Result<PathBuf> {
    let relative = PathBuf::from(format!("{}.{ending}", clip_id(clip)));
    let is_inside =
        relative.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_inside, "the clip name {clip:?} leads out of its folder, so no file can be named after it");
    Ok(folder.join(relative))
}

/// Users' text as a cell that stays text in a spreadsheet.
fn cell(text: &str) -> Cow<'_, str> {
    let text = escape_formula(text);
    if text.contains('"') || holds_inner_formula(&text) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use sedcoord_metrics::{Csebb, PerClass, PostProcess};
    use sedcoord_tables::{Faults, Reading, Recordings, Role, read_annotations};

    use super::*;

    #[test]
    fn boxes_read_back_as_the_same_events() {
        let classes = ["\"Loud\" cat".to_owned(), "Dog, big".to_owned()];
        let edges = Vec::from_iter((0..=60).map(|frame| f64::from(frame) / 8.0));
        let hump = |frames: std::ops::Range<i32>| {
            (0..60).map(move |frame| 0.05 + 0.8 * f64::from(frames.contains(&frame)))
        };
        let scores = FrameScores::from_classes(edges.into(), [hump(5..20).collect(), hump(17..41).collect()]);
        let boxed =
            PostProcess::Csebb(PerClass::all(Csebb::default())).apply(&classes, vec![scores.unwrap()]);
        let (boxed, file) = (boxed.unwrap().remove(0), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, scores_table(&boxed, &classes, 7.5)).unwrap();

        let table = sedcoord_tables::read_scores(file.path()).unwrap();
        assert_eq!((&table.classes[..], table.edges[0], table.edges.last()), (&classes[..], 0.0, Some(&7.5)));
        let events = FrameScores::from_classes(table.edges.into(), table.scores).unwrap().decode(0.5);
        assert_eq!((events.len(), events), (2, boxed.decode(0.5)));
    }

    #[test]
    fn users_text_is_no_formula_and_reads_back_as_it_was() {
        let texts = [
            "=1+1", "+A", "-B", "@C", "＝D", "'=E", "''-F", "'tis", "G,=1", "H; @x", "=\"I\"", "\"J\"",
            "\"K\" L",
        ];
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, table: String| {
            assert!(
                table
                    .split(['\t', '\n'])
                    .all(|cell| !cell.trim_start_matches('"').starts_with(['=', '+', '-', '@', '＝']))
            );
            std::fs::write(folder.path().join(name), table).unwrap();
            folder.path().join(name)
        };
        let recordings = Recordings::new(None, vec!["a.wav".into()]);
        for text in texts {
            let (classes, event) = ([text.to_owned()], Event { class: 0, onset: 0.0, offset: 1.0 });
            let table = write("all.tsv", DETECTIONS_HEADER.to_owned() + &detection(text, &event, &classes));
            let table = sedcoord_tables::read_events(&table).unwrap();
            assert_eq!((&table.labels[..], &*table.clips[0].filename), (&classes[..], text));

            let labels = write("a.txt", audacity_label(&event, &classes));
            let read = |faults: &mut Faults| {
                read_annotations(&labels, &Reading::new(Role::Truth, &recordings), faults)
            };
            assert_eq!(Faults::refuse(read).unwrap().labels, classes);

            let scores = write("a.tsv", scores_header(&classes) + &scores_row(0.0, 1.0, [0.5]));
            assert_eq!(sedcoord_tables::read_scores(&scores).unwrap().classes, classes);
        }
    }

    #[test]
    fn a_clips_file_stays_in_its_folder() {
        assert_eq!(
            clip_file("out".as_ref(), "day 1/a.b.wav", "tsv").unwrap(),
            Path::new("out/day 1/a.b.tsv")
        );
        assert!(
            ["../a.wav", "/a.wav", "x/../../a"]
                .iter()
                .all(|name| clip_file("out".as_ref(), name, "tsv").is_err())
        );
    }
}
