//! Why a file cannot be used as audio, and what its owner can do about it.

use std::io;
use std::path::{Path, PathBuf};

use symphonia::core::errors::Error as LibraryError;

use super::{LOUDEST_SAMPLE, MAX_SECONDS, SAMPLE_RATES};

/// A file that cannot be used as audio.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", path.display(), self.reason())]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
}

/// Why a file cannot be used as audio.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The system could not open or read it.
    #[error("cannot read the audio: {0}")]
    Io(#[from] io::Error),
    /// It is something else, such as a web page that was saved in place of a download.
    #[error("cannot be decoded: it is {0}")]
    NotAudio(&'static str),
    /// It has no audio track.
    #[error("cannot be decoded: it is a video without sound")]
    NoAudioTrack,
    /// Nothing in it is recognised.
    #[error("cannot be decoded: it is in no audio format that sedcoord knows")]
    Unrecognised,
    /// It is audio of the named kind, which FFmpeg can convert.
    #[error("this is {0}, which sedcoord does not read")]
    Unsupported(String),
    /// It is audio that only its maker's program can convert.
    #[error("this is {kind}, which sedcoord does not read; convert it to WAV with {program}")]
    Proprietary {
        /// The format.
        kind: &'static str,
        /// The program.
        program: &'static str,
    },
    /// It breaks its format's rules.
    #[error("cannot be decoded: the file is damaged ({0})")]
    Malformed(String),
    /// It holds less audio than it announces, or has lost a piece.
    #[error("the audio is truncated or damaged: it breaks off after {0} samples")]
    Truncated(u64),
    /// It ends early, in a way that does not show how much audio is left.
    #[error("the file is truncated: {0}")]
    Incomplete(&'static str),
    /// It is well formed, but has no audio.
    #[error("the audio holds no samples")]
    Empty,
    /// A floating-point sample is NaN or infinite.
    #[error("sample {0} of the audio is not a finite number")]
    NotFinite(u64),
    /// A floating-point sample is too large to square.
    #[error("the audio has samples beyond ±{LOUDEST_SAMPLE:e}")]
    TooLoud,
    /// Its rate is beyond the limits.
    #[error("a sample rate of {0} Hz is outside {SAMPLE_RATES:?}")]
    SampleRate(u32),
    /// It is beyond the limit of length.
    #[error("the audio lasts more than {MAX_SECONDS} s; split it")]
    TooLong,
}

impl Error {
    /// The cause, and the command that mends it where there is one. It does not begin with the file's name.
    pub fn reason(&self) -> String {
        let purpose = match self.cause {
            Cause::Unsupported(_) => "convert it with",
            Cause::Unrecognised => "if it is audio, convert it with",
            Cause::Malformed(_) | Cause::Truncated(_) => "copy it again, or save what is left of it with",
            _ => return self.cause.to_string(),
        };
        format!("{}; {purpose} `{}`, and move the original away", self.cause, conversion(&self.path))
    }
}

/// The command that makes a lossless copy with the same name but for the ending, so that tables still find it.
fn conversion(path: &Path) -> String {
    let is_flac = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("flac"));
    let quoted = |path: &Path| {
        let text = path.to_string_lossy();
        // FFmpeg would take a leading dash for an option, and what precedes a colon for a protocol.
        let is_ambiguous = path.is_relative() && (text.starts_with('-') || text.contains(':'));
        let text = if is_ambiguous { format!("./{text}") } else { text.into_owned() };
        shlex::try_quote(&text).unwrap_or_default().into_owned()
    };
    let copy = path.with_extension(if is_flac { "wav" } else { "flac" });
    format!("ffmpeg -i {} {}", quoted(path), quoted(&copy))
}

impl Cause {
    pub(super) const ENDS_EARLY: Self = Self::Incomplete("it ends before its headers say that it does");

    pub(super) fn malformed(detail: impl ToString) -> Self {
        Self::Malformed(detail.to_string())
    }

    /// For a failure of symphonia's while it read a file of the given `kind`.
    pub(super) fn reading(kind: &str) -> impl Fn(LibraryError) -> Self {
        move |error| match error {
            LibraryError::IoError(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::ENDS_EARLY,
            LibraryError::IoError(error) if error.raw_os_error().is_some() => Self::Io(error),
            LibraryError::Unsupported(_) | LibraryError::ResetRequired => {
                Self::Unsupported(format!("an unusual form of {kind}"))
            }
            _ => Self::malformed(format_args!("it is not valid {kind}")),
        }
    }
}
