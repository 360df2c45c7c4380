//! Which recording a name in a table means.

mod paths;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use foldhash::HashMap;

use self::paths::{Anchors, Tails};
pub(crate) use self::paths::{is_absolute, parts};
use crate::names::clip_id;

/// The recordings that tables may name: the audio files in a folder, or the rows of a table of durations.
#[derive(Default)]
pub struct Recordings {
    folder: Option<PathBuf>,
    names: Vec<String>,
    by_name: HashMap<String, usize>,
    /// Holds `None` for an id that several recordings share.
    by_id: HashMap<String, Option<usize>>,
    /// This is made when a name is first asked for that is not exactly a recording's.
    tails: OnceLock<Tails>,
}

/// What a name means.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// The recording with this index.
    Recording(usize),
    /// None of the recordings. It may still be the path of a file.
    Unknown,
    /// A file that the table's other paths show to lie outside the folder of audio.
    Outside,
    /// Any of several, which the message lists.
    Ambiguous(String),
}

impl Place {
    /// The index of the one recording that is meant, if there is one.
    pub fn recording(&self) -> Option<usize> {
        if let Self::Recording(index) = *self { Some(index) } else { None }
    }
}

impl Recordings {
    /// Recordings with these names, which are relative to `folder` if they are files.
    pub fn new(folder: Option<&Path>, names: Vec<String>) -> Self {
        let mut by_id = HashMap::default();
        for (index, name) in names.iter().enumerate() {
            by_id.entry(clip_id(name).into_owned()).and_modify(|known| *known = None).or_insert(Some(index));
        }
        let by_name = names.iter().cloned().zip(0..).collect();
        Self { folder: folder.map(Path::to_owned), names, by_name, by_id, tails: OnceLock::new() }
    }

    /// Their names, which a [`Place::Recording`] indexes.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The folder of audio, unless they are only names.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The recording that has this name, with or without its audio extension.
    pub fn exactly(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied().or_else(|| *self.by_id.get(&*clip_id(name))?)
    }

    /// What `name` means on its own. Its ending, letter case and kind of slash are overlooked, and of its folders the
    /// longest tail that a recording shares decides.
    pub fn find(&self, name: &str) -> Place {
        self.exactly(name)
            .map_or_else(|| self.place(name, &self.tails().best(&parts(name))), Place::Recording)
    }

    /// Whether `name` means one or more of the recordings.
    pub fn knows(&self, name: &str) -> bool {
        self.find(name) != Place::Unknown
    }

    /// What each of a table's names means. Together they say more than each alone: once `D:\rec\north\a.wav` shows
    /// `D:\rec\north` to be the folder of audio, `D:\rec\south\b.wav` is not that folder's `b.wav`.
    pub fn locate(&self, names: &[&str]) -> Vec<Place> {
        let exact: Option<Vec<_>> =
            names.iter().map(|name| self.exactly(name).map(Place::Recording)).collect();
        exact.unwrap_or_else(|| {
            let paths = Vec::from_iter(names.iter().map(|name| parts(name)));
            let matches = Vec::from_iter(paths.iter().map(|path| self.tails().best(path)));
            let anchors = Anchors::new(&paths, &matches);
            let place =
                |((name, path), found): ((&&str, &Vec<String>), &paths::Match)| match self.exactly(name) {
                    Some(index) => Place::Recording(index),
                    None => anchors.overrule(path, found).unwrap_or_else(|| self.place(name, found)),
                };
            names.iter().zip(&paths).zip(&matches).map(place).collect()
        })
    }

    /// `place`, unless `name` is the path of another file that exists. A table may point outside its folder of audio,
    /// or at a file with an ending that is not listed.
    pub fn unless_a_file(&self, name: &str, place: Place) -> Place {
        let Some(folder) = self.folder().filter(|_| !self.by_name.contains_key(name)) else { return place };
        let path = folder.join(name);
        let is_same =
            |index: usize| path.canonicalize().ok() == folder.join(&self.names[index]).canonicalize().ok();
        match place {
            _ if !path.is_file() => place,
            Place::Recording(index) if is_same(index) => place,
            _ => Place::Unknown,
        }
    }

    /// Whether a folder in `name` is also one of a recording that it could mean.
    pub(crate) fn shares_a_folder(&self, name: &str) -> bool {
        self.tails().best(&parts(name)).shared > 1
    }

    fn tails(&self) -> &Tails {
        self.tails.get_or_init(|| Tails::new(self.folder(), &self.names))
    }

    fn place(&self, name: &str, found: &paths::Match) -> Place {
        match *found.recordings {
            [] => Place::Unknown,
            [index] => Place::Recording(index),
            _ => {
                let some = Vec::from_iter(found.recordings.iter().take(5).map(|&index| &self.names[index]));
                Place::Ambiguous(format!("{name:?} could be any of {some:?}"))
            }
        }
    }
}
