//! Tables of weak labels.

use std::path::Path;

use foldhash::HashSet;

use crate::columns::Column;
use crate::confidence::ConfidenceColumn;
use crate::error::{Result, quoted};
use crate::faults::{Faults, join_group};
use crate::names::{Grouped, Labels, label_key};
use crate::options::{Options, Role};
use crate::table::{Wanted, with_table};

const SEPARATORS: [char; 3] = [',', ';', '|'];

/// A table with the columns `filename` and `event_labels`.
#[derive(Debug, Clone, PartialEq)]
pub struct TagTable {
    /// Every label in the table, sorted.
    pub labels: Vec<String>,
    /// Each clip once, in the order of its first row.
    pub clips: Vec<ClipTags>,
}

/// The classes heard somewhere in one clip.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClipTags {
    /// The name as written.
    pub filename: String,
    /// The first line that names the clip.
    pub line: usize,
    /// What the `group` column says, if anything.
    pub group: Option<String>,
    /// Sorted, and each label once; there may be none.
    pub tags: Vec<Tag>,
}

/// One label of a clip.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tag {
    /// An index into [`TagTable::labels`].
    pub label: usize,
    /// The highest that a row gives it, from 0 to 1. It is 1 where the table gives none.
    pub confidence: f64,
}

impl Tag {
    /// Sorts `tags` by label, and keeps the most confident of each.
    pub fn tidy(tags: &mut Vec<Self>) {
        tags.sort_unstable_by(|a, b| a.label.cmp(&b.label).then(b.confidence.total_cmp(&a.confidence)));
        tags.dedup_by_key(|tag| tag.label);
    }
}

/// Reads weak labels, which commas, semicolons or bars separate within their cell. A label that holds one of
/// those stays whole if it is among the `known`. A clip with several rows has the tags of all.
pub fn read_tags(path: &Path, options: &Options, known: &[&str], faults: &mut Faults) -> Result<TagTable> {
    let splitter = Splitter::new(known);
    let wanted = Wanted { columns: &[Column::Filename, Column::Tags], options, role: Some(Role::Set) };
    with_table(path, wanted, |table, [filename, tags]| {
        let (mut labels, mut grouped) = (Labels::default(), Grouped::with_capacity(0));
        let group = table.column(Column::Group)?;
        let confidence = ConfidenceColumn::of(table, options, Role::Set, &mut faults.warnings)?;
        table.for_each_row_noting(&mut faults.unread, |row| {
            let clip = grouped.clip(row, filename, |filename| ClipTags {
                filename,
                line: row.line,
                ..ClipTags::default()
            })?;
            join_group(&mut clip.group, row, group, &mut faults.split_clip);
            if !row.is_blank(tags) {
                let confidence = confidence.map_or(Ok(1.0), |column| column.read(row))?;
                for label in splitter.split(row.words(tags)?).map_err(|cause| row.error(cause))? {
                    clip.tags.push(Tag { label: labels.number(label, path, row.line)?, confidence });
                }
            }
            Ok(())
        })?;
        faults.respellings.append(&mut labels.respellings);
        let mut clips = grouped.clips;
        let numbers = clips.iter_mut().flat_map(|clip| &mut clip.tags).map(|tag| &mut tag.label);
        let labels = labels.into_sorted(numbers);
        clips.iter_mut().for_each(|clip| Tag::tidy(&mut clip.tags));
        Ok(TagTable { labels, clips })
    })
}

/// Cuts a list that the user typed into labels, as a cell of tags is cut. The error is the cause.
pub fn split_labels<'a>(list: &'a str, known: &[&str]) -> std::result::Result<Vec<&'a str>, String> {
    Splitter::new(known).split(list)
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
