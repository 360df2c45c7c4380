//! Tables of weak labels.

use std::path::Path;

use foldhash::HashSet;

use crate::error::{Result, quoted};
use crate::faults::{Faults, join_group};
use crate::names::{Grouped, Labels, label_key};
use crate::table::with_table;

const SEPARATORS: [char; 3] = [',', ';', '|'];

/// A table with the columns `filename` and `event_labels`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TagTable {
    /// Every label in the table, sorted.
    pub labels: Vec<String>,
    /// Each clip once, in the order of its first row.
    pub clips: Vec<ClipTags>,
}

/// The classes heard somewhere in one clip.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClipTags {
    /// The name as written.
    pub filename: String,
    /// The first line that names the clip.
    pub line: usize,
    /// What the `group` column says, if anything.
    pub group: Option<String>,
    /// Indices into [`TagTable::labels`], sorted and distinct; there may be none.
    pub labels: Vec<usize>,
}

/// Reads weak labels, which commas, semicolons or bars separate within their cell. A label that holds one of
/// those stays whole if it is among the `known`. A clip with several rows has the tags of all.
pub fn read_tags(path: &Path, known: &[&str], faults: &mut Faults) -> Result<TagTable> {
    let splitter = Splitter::new(known);
    with_table(path, ["filename", "event_labels"], |table, [filename, tags]| {
        let (mut labels, mut grouped, group) = (Labels::default(), Grouped::new(), table.column("group")?);
        table.for_each_row_noting(&mut faults.unread, |row| {
            let clip = grouped.clip(row, filename, |filename| ClipTags {
                filename,
                line: row.line,
                ..ClipTags::default()
            })?;
            join_group(&mut clip.group, row, group, &mut faults.split_clip);
            if !row.is_blank(tags) {
                for label in splitter.split(row.text(tags)).map_err(|cause| row.error(cause))? {
                    clip.labels.push(labels.number(label, row)?);
                }
            }
            Ok(())
        })?;
        faults.respellings.append(&mut labels.respellings);
        let mut clips = grouped.clips;
        let labels = labels.into_sorted(clips.iter_mut().flat_map(|clip| &mut clip.labels));
        for clip in &mut clips {
            clip.labels.sort_unstable();
            clip.labels.dedup();
        }
        Ok(TagTable { labels, clips })
    })
}

/// Cuts a cell into labels.
struct Splitter {
    known: HashSet<String>,
    /// The most parts that separators cut a known label into.
    longest: usize,
}

impl Splitter {
    fn new(known: &[&str]) -> Self {
        let longest = known.iter().map(|label| label.split(SEPARATORS).count()).max().unwrap_or(1);
        Self { known: known.iter().map(|label| label_key(label)).collect(), longest }
    }

    fn is_known(&self, label: &str) -> bool {
        self.known.contains(&label_key(label.trim()))
    }

    fn split<'a>(&self, cell: &'a str) -> std::result::Result<Vec<&'a str>, String> {
        if let Some(labels) = python_list(cell) {
            return Ok(labels);
        }
        let (mut labels, mut rest) = (Vec::new(), cell);
        while !rest.is_empty() {
            let ends = rest.match_indices(SEPARATORS).map(|(end, _)| end).chain([rest.len()]);
            let ends: Vec<usize> = ends.take(self.longest).collect();
            let whole = ends[1..].iter().rfind(|&&end| self.is_known(&rest[..end]));
            let label = &rest[..*whole.unwrap_or(&ends[0])];
            if whole.is_some() && label.split(SEPARATORS).all(|part| self.is_known(part)) {
                return Err(format!(
                    "{} could be one class or several; rename that class",
                    quoted(label.trim())
                ));
            }
            rest = rest.get(label.len() + 1..).unwrap_or_default();
            labels.extend(Some(label.trim()).filter(|label| !label.is_empty()));
        }
        Ok(labels)
    }
}

/// The items of a cell such as `['Dog', 'Cat']`, which is how pandas writes a list.
fn python_list(cell: &str) -> Option<Vec<&str>> {
    let (mut labels, mut rest) = (Vec::new(), cell.strip_prefix('[')?.strip_suffix(']')?.trim());
    while let Some(quote) = rest.chars().next() {
        let (label, after) = rest.strip_prefix(['\'', '"'])?.split_once(quote)?;
        labels.extend(Some(label.trim()).filter(|label| !label.is_empty()));
        rest = after.trim_start_matches([',', ' ']);
    }
    Some(labels)
}
