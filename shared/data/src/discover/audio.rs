//! Which folder holds the audio that some labels name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::{Role, role, words};
use crate::listing::{base, loose_id};
use crate::{Error, Result, audio_files};

/// The audio below a folder, with paths relative to it.
pub(super) struct Audio {
    /// By the file's name alone, as tables' names are matched.
    by_base: HashMap<String, Vec<String>>,
}

impl Audio {
    pub fn below(folder: &Path) -> Result<Self> {
        let mut by_base = HashMap::<_, Vec<_>>::new();
        for file in audio_files(folder)? {
            by_base.entry(base(&loose_id(&file)).to_owned()).or_default().push(file);
        }
        if by_base.is_empty() {
            return Err(Error::input(folder, "holds no audio files"));
        }
        Ok(Self { by_base })
    }

    /// Whether a file anywhere has the last part of `name`.
    pub fn has(&self, name: &str) -> bool {
        self.by_base.contains_key(base(&loose_id(name)))
    }

    fn parents(&self) -> impl Iterator<Item = &Path> {
        self.by_base.values().flatten().filter_map(|file| Path::new(file).parent())
    }

    pub fn common_folder(&self) -> &Path {
        common_folder(self.parents())
    }

    /// The outermost folders that are named for `wanted`.
    pub fn folders_of(&self, wanted: Role) -> BTreeSet<&Path> {
        let parents = BTreeSet::from_iter(self.parents());
        parents
            .into_iter()
            .filter_map(|parent| parent.ancestors().take_while(|folder| role(folder) == wanted).last())
            .collect()
    }

    /// The folder that `names`, from the file or folder `labels`, are relative to.
    pub fn folder_with(&self, names: &[&str], labels: &Path) -> Option<PathBuf> {
        let homes = Vec::from_iter(names.iter().map(|name| self.homes(name)));
        if homes.iter().all(|folders| folders.len() <= 1) {
            let mut folders = homes.into_iter().flatten().peekable();
            return folders.peek().is_some().then(|| common_folder(folders).to_owned());
        }
        // Several sets have the same names, as where clips are numbered.
        let mut votes = BTreeMap::<&Path, usize>::new();
        homes.into_iter().flatten().for_each(|folder| *votes.entry(folder).or_default() += 1);
        let label_words = words(labels);
        let merit = |&(folder, votes): &(&Path, usize)| {
            let shared = words(folder).iter().filter(|word| label_words.contains(word)).count();
            (
                role(folder) == role(labels),
                2 * votes > names.len(),
                shared,
                votes,
                Reverse(folder.as_os_str().len()),
            )
        };
        votes.into_iter().max_by_key(merit).map(|(folder, _)| folder.to_owned())
    }

    /// The folders in which `name` is found: as it is, or else without its own folders.
    fn homes(&self, name: &str) -> BTreeSet<&Path> {
        let id = loose_id(name);
        let files = self.by_base.get(base(&id)).map_or(&[][..], Vec::as_slice);
        let whole = files.iter().filter(|file| Path::new(&loose_id(file)).ends_with(&id));
        let homes: BTreeSet<_> =
            whole.filter_map(|file| Path::new(file).ancestors().nth(id.split('/').count())).collect();
        if homes.is_empty() {
            files.iter().filter_map(|file| Path::new(file).parent()).collect()
        } else {
            homes
        }
    }
}

/// The innermost folder that is or holds all of `folders`.
pub(super) fn common_folder<'a>(folders: impl Iterator<Item = &'a Path>) -> &'a Path {
    let shared = |common: &'a Path, folder: &Path| common.ancestors().find(|above| folder.starts_with(above));
    folders.reduce(|common, folder| shared(common, folder).unwrap_or(common)).unwrap_or(Path::new(""))
}
