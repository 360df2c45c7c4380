//! Matching paths that were written on another machine, by their tails.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::Place;
use crate::names::{clip_id, composed};

/// The folders and the name in a path, in lower case and without an audio extension. A path from the root starts
/// with an empty part.
pub(crate) fn parts(path: &str) -> Vec<String> {
    split(&clip_id(path))
}

fn split(path: &str) -> Vec<String> {
    let root = path.starts_with(['/', '\\']).then(String::new);
    let parts = path.split(['/', '\\']).filter(|part| !matches!(*part, "" | "."));
    root.into_iter().chain(parts.map(str::to_lowercase)).collect()
}

/// Whether a path starts at the root, a drive or a home folder.
pub(crate) fn is_absolute(path: &[String]) -> bool {
    matches!(path, [first, _, ..] if first.is_empty() || first.ends_with(':') || first == "~")
}

/// The recordings by the tails of their paths.
pub(super) struct Tails {
    /// The parts of the path of the folder of audio.
    folder: Vec<String>,
    by_whole_path: HashMap<Vec<String>, Vec<usize>>,
    by_shorter_tail: HashMap<Vec<String>, Vec<usize>>,
    has_top_level_file: bool,
}

/// The recordings that share the longest tail with a path.
#[derive(Default)]
pub(super) struct Match<'a> {
    pub recordings: &'a [usize],
    /// How many parts they share, counting those of the folder of audio.
    pub shared: usize,
    /// How many parts the recordings' names have, if the path ends with all of them.
    depth: Option<usize>,
}

impl Tails {
    pub fn new(folder: Option<&Path>, names: &[String]) -> Self {
        let folder = folder.and_then(|folder| match std::path::absolute(folder) {
            // The folder's own name says more than that of a link's target, but `..` has none.
            Ok(path) if path.iter().all(|part| part != "..") => Some(path),
            _ => folder.canonicalize().ok(),
        });
        let mut tails = Self {
            folder: folder.map(|folder| split(&composed(&folder.to_string_lossy()))).unwrap_or_default(),
            by_whole_path: HashMap::default(),
            by_shorter_tail: HashMap::default(),
            has_top_level_file: false,
        };
        for (index, name) in names.iter().enumerate() {
            let path = parts(name);
            for start in 1..path.len() {
                tails.by_shorter_tail.entry(path[start..].to_vec()).or_default().push(index);
            }
            tails.has_top_level_file |= path.len() == 1;
            tails.by_whole_path.entry(path).or_default().push(index);
        }
        tails
    }

    /// A path from another machine may differ in any of its folders. A relative path is held to those that it names,
    /// unless only it has folders or only the recordings have.
    pub fn best(&self, path: &[String]) -> Match<'_> {
        let is_foreign = is_absolute(path);
        for start in 0..path.len() {
            let (above, tail) = path.split_at(start);
            if let Some(recordings) = self.by_whole_path.get(tail) {
                let common = above.iter().rev().zip(self.folder.iter().rev()).take_while(|(a, b)| a == b);
                let shared = tail.len() + common.count();
                if above.is_empty() || is_foreign || shared > 1 || self.by_shorter_tail.is_empty() {
                    return Match { recordings, shared, depth: Some(tail.len()) };
                }
            }
            let may_lack_folders =
                is_foreign || above.is_empty() && (tail.len() > 1 || !self.has_top_level_file);
            if let Some(recordings) = self.by_shorter_tail.get(tail).filter(|_| may_lack_folders) {
                return Match { recordings, shared: tail.len(), depth: None };
            }
        }
        Match::default()
    }
}

/// What a table's paths show the folder of audio to be called on the machine where the table was made.
pub(super) struct Anchors<'a> {
    /// The paths of that folder.
    folders: HashSet<&'a [String]>,
    /// For the start of such a path, the most parts after it that agree with the folder's path here.
    starts: HashMap<&'a [String], usize>,
}

impl<'a> Anchors<'a> {
    /// A path shows the folder if it ends with a recording's whole name, and shares a folder with it.
    pub fn new(paths: &'a [Vec<String>], matches: &[Match]) -> Self {
        let mut anchors = Self { folders: HashSet::default(), starts: HashMap::default() };
        for (path, found) in paths.iter().zip(matches) {
            if let Some(depth) = found.depth.filter(|_| found.shared > 1) {
                anchors.folders.insert(&path[..path.len() - depth]);
                let agreeing = anchors.starts.entry(&path[..path.len() - found.shared]).or_default();
                *agreeing = (*agreeing).max(found.shared - depth);
            }
        }
        anchors
    }

    /// The place of `path`, if the anchors show that it is not what its own tail suggests.
    pub fn overrule(&self, path: &[String], found: &Match) -> Option<Place> {
        if found.shared == path.len() || path.len() == 1 {
            return None;
        }
        // The empty start is that of the relative paths only.
        let starts = || (usize::from(is_absolute(path))..path.len()).map(|length| &path[..length]);
        let own_folder = found.depth.map(|depth| &path[..path.len() - depth]);
        let agreeing = found.depth.map_or(0, |depth| found.shared - depth);
        let within = starts().rev().find(|start| self.folders.contains(start));
        if within.is_some() && within != own_folder {
            return Some(Place::Unknown);
        }
        let is_beside = starts().any(|start| self.starts.get(start).is_some_and(|&most| most > agreeing));
        is_beside.then_some(Place::Outside)
    }
}
