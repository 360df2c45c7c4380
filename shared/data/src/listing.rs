//! The audio files in a folder.

use std::collections::HashSet;
use std::path::Path;

use sedcoord_audio::looks_like_audio;
use sedcoord_tables::{self as tables, AUDIO_EXTENSIONS, Recordings, clip_id, files_below, files_where};

use crate::Result;

/// The formats that people convert to. A file in another, beside one of these with its name, is that one's original.
const CONVERTED_EXTENSIONS: [&str; 6] = ["wav", "wave", "flac", "ogg", "oga", "mp3"];

/// Audio that no signature gives away.
const HEADERLESS_EXTENSIONS: [&str; 5] = ["raw", "pcm", "gsm", "vox", "sud"];

/// Folders hold thousands of these, so they are not opened. The last four are pictures in the same container as MP4.
const OTHER_EXTENSIONS: [&str; 14] =
    ["txt", "tsv", "csv", "ann", "jams", "json", "xml", "jpg", "jpeg", "png", "heic", "heif", "avif", "cr3"];

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// The files with an audio ending.
struct Listing {
    recordings: Vec<String>,
    /// Taking these too would count their recordings twice.
    originals: Vec<String>,
}

impl Listing {
    fn of(folder: &Path) -> tables::Result<Self> {
        let files = files_below(folder, &AUDIO_EXTENSIONS)?;
        let is_converted = |name: &str| has_ending(name.as_ref(), &CONVERTED_EXTENSIONS);
        if files.iter().all(|name| is_converted(name)) {
            return Ok(Self { recordings: files, originals: Vec::new() });
        }
        let converted: HashSet<String> =
            files.iter().filter(|name| is_converted(name)).map(|name| clip_id(name).into_owned()).collect();
        let (recordings, originals) =
            files.into_iter().partition(|name| is_converted(name) || !converted.contains(&*clip_id(name)));
        Ok(Self { recordings, originals })
    }
}

/// The audio files in and below `folder`, relative to it and sorted. Hidden files, such as the `._name.wav`
/// that macOS adds to archives, are left out. A broken link is listed, so that it counts as missing.
pub fn audio_files(folder: &Path) -> Result<Vec<String>> {
    Ok(Listing::of(folder)?.recordings)
}

/// The [`audio_files`] of `folder`, for looking up a table's names.
pub fn recordings_in(folder: &Path) -> tables::Result<Recordings> {
    Ok(Recordings::new(Some(folder), Listing::of(folder)?.recordings))
}

/// Warnings that name the audio in `folder` which [`audio_files`] leaves out, unless it `is_used` all the same.
pub fn passed_over(folder: &Path, is_used: impl Fn(&Path) -> bool) -> Vec<String> {
    const NAMES_SHOWN: usize = 10;
    let is_misnamed = |path: &Path| {
        let is_unknown = !has_ending(path, &AUDIO_EXTENSIONS) && !has_ending(path, &OTHER_EXTENSIONS);
        has_ending(path, &HEADERLESS_EXTENSIONS) || (is_unknown && looks_like_audio(path))
    };
    let kinds = [
        (
            Listing::of(folder).map(|listing| listing.originals),
            "since a WAV, FLAC, Ogg or MP3 file has the same name; rename any that is another recording",
        ),
        (
            files_where(folder, is_misnamed),
            "since they lack the ending of an audio file; rename them, or convert them with `ffmpeg -i FILE NAME.flac`",
        ),
    ];
    let warning = |(names, reason): (tables::Result<Vec<String>>, &str)| {
        // A file that is not used anyway stops nothing, even if its name cannot be printed.
        let mut names = match names {
            Ok(names) => names,
            Err(error) => return Some(error.to_string()),
        };
        names.retain(|name| !is_used(&folder.join(name)));
        let shown = Vec::from_iter(names.iter().take(NAMES_SHOWN).map(|name| format!("{name:?}"))).join(", ");
        let more = if names.len() > NAMES_SHOWN {
            format!(" and {} more", names.len() - NAMES_SHOWN)
        } else {
            String::new()
        };
        (!names.is_empty())
            .then(|| format!("{}: these files are left out, {reason}: {shown}{more}", folder.display()))
    };
    kinds.into_iter().filter_map(warning).collect()
}

pub(crate) fn loose_id(name: &str) -> String {
    clip_id(name).to_lowercase().replace('\\', "/")
}

/// The last part of a path.
pub(crate) fn base(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
