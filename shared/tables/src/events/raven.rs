//! The sound files that a Raven selection table names.

use foldhash::HashSet;

use super::ClipEvents;
use crate::recordings::{Recordings, parts};

/// The last part of a path from any system.
fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Whether `path` and `recording` have the same name, in whatever folders.
pub(super) fn is_namesake(path: &str, recording: &str) -> bool {
    parts(path).last() == parts(recording).last()
}

/// The shortest name for the sound file at `path`, in the table that is named after `recording`: within the table's
/// own folder if there is such a recording, and else without a folder.
pub(super) fn short_name(path: &str, recording: &str, recordings: &Recordings) -> String {
    let name = base_name(path);
    let beside = recording.rsplit_once('/').map_or(name.to_owned(), |(folder, _)| format!("{folder}/{name}"));
    match beside {
        _ if is_namesake(name, recording) && recordings.knows(recording) => recording.to_owned(),
        _ if recordings.knows(&beside) => beside,
        _ => name.to_owned(),
    }
}

/// Puts the clips of a table that lies in a subfolder into the recordings' folder of that name, unless their paths
/// say more. Tables of two sites often have the same paths, which are those of a memory card.
pub(super) fn prefer_own_folder(clips: &mut [ClipEvents], recording: &str, recordings: &Recordings) {
    if !recording.contains('/') || clips.iter().any(|clip| recordings.shares_a_folder(&clip.filename)) {
        return;
    }
    let names = Vec::from_iter(clips.iter().map(|clip| short_name(&clip.filename, recording, recordings)));
    if HashSet::from_iter(&names).len() == names.len() {
        for (clip, name) in clips.iter_mut().zip(names).filter(|(_, name)| name.contains('/')) {
            clip.recording = recordings.exactly(&name);
            clip.filename = name;
        }
    }
}
