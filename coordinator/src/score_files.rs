//! Keeps tasks' full scores among the artifacts, and out of the store.
//!
//! Scores by class are nine tenths of a finished task's record, and a new leader has to read every record before it
//! answers. So a record keeps only the overall scores, and says where the rest are. Tasks that end at the same time
//! share a file, since a file for each would cap the rate at which tasks can end.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use sedcoord_proto::{NetworkScores, StoredScores};

use crate::artifacts::{ArtifactError, Artifacts};
use crate::results::{Networks, overall};

const CONCURRENT_READS: usize = 32;

/// Moves `scores` to one new file. They are left as they were unless that is safely stored.
pub async fn store(artifacts: &Artifacts, scores: Vec<&mut NetworkScores>) -> anyhow::Result<()> {
    let file = getrandom::u64()?;
    let mut text = String::new();
    let mut append = |scores: &NetworkScores| {
        let (student, teacher) = (overall::parse(&scores.student_json), overall::parse(&scores.teacher_json));
        let offset = text.len();
        text += r#"{"student":"#;
        text += if student.is_some() { &scores.student_json } else { "null" };
        text += r#","teacher":"#;
        text += if teacher.is_some() { &scores.teacher_json } else { "null" };
        text += "}\n";
        StoredScores { file, offset: offset as u64, length: (text.len() - offset) as u64, student, teacher }
    };
    let places = Vec::from_iter(scores.iter().map(|scores| append(scores)));
    artifacts.write_score_file(file, text.into()).await?;
    for (scores, stored) in scores.into_iter().zip(places) {
        *scores = NetworkScores { stored: Some(stored), ..NetworkScores::default() };
    }
    Ok(())
}

/// The full scores of some tasks, as read from their files.
#[derive(Default)]
pub struct FullScores {
    /// The lines of JSON, by file and offset.
    lines: HashMap<(u64, u64), Vec<u8>>,
    /// How many of those that were asked for are not there.
    pub lost: usize,
}

impl FullScores {
    /// Blocks until they have been read. A file that is gone is no error, since the overall scores are still known.
    pub fn read<'a>(
        artifacts: &Artifacts,
        wanted: impl Iterator<Item = &'a StoredScores>,
    ) -> Result<Self, ArtifactError> {
        let mut files = BTreeMap::<u64, Vec<Range<u64>>>::new();
        for stored in wanted {
            files.entry(stored.file).or_default().push(stored.offset..stored.offset + stored.length);
        }
        let mut scores = Self::default();
        if files.is_empty() {
            return Ok(scores);
        }
        let reads = stream::iter(files).map(|(file, ranges)| async move {
            let lines = artifacts.read_score_file(file, &ranges).await?;
            Ok::<_, ArtifactError>((file, ranges, lines))
        });
        let reads = reads.buffer_unordered(CONCURRENT_READS).try_collect::<Vec<_>>();
        for (file, ranges, lines) in tokio::runtime::Handle::current().block_on(reads)? {
            match lines {
                Some(lines) => scores.lines.extend(ranges.iter().map(|range| (file, range.start)).zip(lines)),
                None => scores.lost += ranges.len(),
            }
        }
        Ok(scores)
    }

    /// The scores that `stored` points to, if they are among these.
    pub fn get(&self, stored: &StoredScores) -> Option<Networks> {
        serde_json::from_slice(self.lines.get(&(stored.file, stored.offset))?).ok()
    }
}
