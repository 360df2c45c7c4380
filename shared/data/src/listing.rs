//! The audio files in a folder.

use std::collections::HashMap;
use std::path::Path;

use sedcoord_audio::{Cause, Decoder, looks_like_audio, probe};
use sedcoord_tables::{self as tables, AUDIO_EXTENSIONS, Recordings, clip_id, files_below, files_where};

use crate::Result;

/// The formats that people convert to. A file in another may be the original of one of these.
const CONVERTED_EXTENSIONS: [&str; 6] = ["wav", "wave", "flac", "ogg", "oga", "mp3"];

const VIDEO_EXTENSIONS: [&str; 5] = ["mp4", "mov", "mkv", "webm", "3gp"];

/// A conversion may keep an encoder's delay and padding, and so be this much longer.
const CONVERSION_TOLERANCE_SECONDS: f64 = 0.5;

/// Audio that no signature gives away.
const HEADERLESS_EXTENSIONS: [&str; 5] = ["raw", "pcm", "gsm", "vox", "sud"];

/// Folders hold thousands of these, so they are not opened. The last four are pictures in the same container as MP4.
const OTHER_EXTENSIONS: [&str; 14] =
    ["txt", "tsv", "csv", "ann", "jams", "json", "xml", "jpg", "jpeg", "png", "heic", "heif", "avif", "cr3"];

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// Audacity 2 keeps a project's sound in hundreds of pieces, such as `owl_data/e00/d00/e0000a1b.au`.
fn is_audacity_block(name: &str) -> bool {
    let parts = Vec::from_iter(name.rsplit('/').take(4));
    matches!(parts[..], [file, inner, outer, project]
        if file.ends_with(".au") && inner.starts_with('d') && outer.starts_with('e') && project.ends_with("_data"))
}

fn is_silent_video(path: &Path) -> bool {
    has_ending(path, &VIDEO_EXTENSIONS)
        && Decoder::open(path).is_err_and(|error| matches!(error.cause, Cause::NoAudioTrack))
}

/// Whether `converted`, which has the same name, may have been made from `original`. Recorders at different sites repeat
/// their names, so in another folder it must have the same length too, if that can be read.
fn is_conversion(original: &Path, converted: &Path) -> bool {
    original.parent() == converted.parent()
        || probe(original).ok().zip(probe(converted).ok()).is_none_or(|(original, converted)| {
            (original.seconds() - converted.seconds()).abs() <= CONVERSION_TOLERANCE_SECONDS
        })
}

/// The files with an audio ending.
#[derive(Default)]
struct Listing {
    recordings: Vec<String>,
    /// Taking these too would count their recordings twice, and could train on a held-out one.
    originals: Vec<String>,
    silent_videos: Vec<String>,
}

impl Listing {
    fn of(folder: &Path) -> tables::Result<Self> {
        let files = files_below(folder, &AUDIO_EXTENSIONS)?;
        let is_converted = |name: &str| has_ending(name.as_ref(), &CONVERTED_EXTENSIONS);
        if files.iter().all(|name| is_converted(name)) {
            return Ok(Self { recordings: files, ..Self::default() });
        }
        let mut converted = HashMap::<String, Vec<&String>>::new();
        for name in files.iter().filter(|name| is_converted(name)) {
            converted.entry(loose_id(base(name))).or_default().push(name);
        }
        let mut listing = Self::default();
        for name in files.iter().filter(|name| !is_audacity_block(name)) {
            let path = folder.join(name);
            let mut namesakes = converted.get(&loose_id(base(name))).into_iter().flatten();
            let kind = if is_converted(name) {
                &mut listing.recordings
            } else if is_silent_video(&path) {
                &mut listing.silent_videos
            } else if namesakes.any(|other| is_conversion(&path, &folder.join(other))) {
                &mut listing.originals
            } else {
                &mut listing.recordings
            };
            kind.push(name.clone());
        }
        Ok(listing)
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
    // The caller has listed the folder, and so has reported any failure to.
    let Listing { originals, silent_videos, .. } = Listing::of(folder).unwrap_or_default();
    let kinds = [
        (Ok(silent_videos), "since they are videos without sound"),
        (
            Ok(originals),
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
