//! What is done to frame scores before they are thresholded.

mod csebb;
mod median;
mod tune;

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use csebb::Csebb;
pub use median::MAX_MEDIAN_WIDTH;
pub use tune::{TuneMethod, tune};

use crate::error::{Error, Result, require};
use crate::frames::{FrameScores, Track};

/// A post-processing with its parameters.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum PostProcess {
    /// The scores stay as they are.
    #[default]
    None,
    /// A median filter of this many frames, mirrored at the clip's ends.
    Median(PerClass<usize>),
    /// Change-point sound event bounding boxes.
    Csebb(PerClass<Csebb>),
}

/// A parameter that classes may set for themselves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PerClass<T> {
    /// The value for any class that is not named below.
    pub default: T,
    /// Values by class name.
    #[serde(default = "BTreeMap::new", skip_serializing_if = "BTreeMap::is_empty")]
    pub classes: BTreeMap<String, T>,
}

impl<T: Copy> PerClass<T> {
    /// One value for every class.
    pub fn all(default: T) -> Self {
        Self { default, classes: BTreeMap::new() }
    }

    /// The value of each of `classes`. To name any other class is an error, since it is likely a typing slip.
    pub fn resolve(&self, classes: &[String]) -> Result<Vec<T>> {
        if let Some(unknown) = self.classes.keys().find(|name| !classes.contains(name)) {
            return Err(Error::Invalid(format!(
                "the post-processing names {unknown:?}, not one of {classes:?}"
            )));
        }
        Ok(classes.iter().map(|class| *self.classes.get(class).unwrap_or(&self.default)).collect())
    }
}

impl PostProcess {
    /// A median filter with a width for each of `classes`.
    pub fn median(classes: &[String], widths: &[usize]) -> Self {
        Self::Median(match widths {
            [first, rest @ ..] if rest.iter().all(|width| width == first) => PerClass::all(*first),
            _ => PerClass {
                default: 1,
                classes: classes.iter().cloned().zip(widths.iter().copied()).collect(),
            },
        })
    }

    /// Post-processes clips whose scores follow the order of `classes`.
    pub fn apply(&self, classes: &[String], mut clips: Vec<FrameScores>) -> Result<Vec<FrameScores>> {
        require(clips.iter().all(|clip| clip.tracks.len() == classes.len()), || {
            format!("the scores do not have the {} classes named", classes.len())
        })?;
        match self {
            Self::None => {}
            Self::Median(widths) => {
                let widths = widths.resolve(classes)?;
                widths.iter().copied().try_for_each(median::validate)?;
                replace_tracks(&mut clips, |class, track| Ok(median::filter(track, widths[class])))?;
            }
            Self::Csebb(parameters) => {
                let parameters = parameters.resolve(classes)?;
                parameters.iter().try_for_each(Csebb::validate)?;
                replace_tracks(&mut clips, |class, track| parameters[class].boxes(track))?;
            }
        }
        Ok(clips)
    }
}

fn replace_tracks(
    clips: &mut [FrameScores],
    process: impl Fn(usize, &Track) -> Result<Track> + Sync,
) -> Result<()> {
    let mut tracks: Vec<_> = clips.iter_mut().flat_map(|clip| clip.tracks.iter_mut().enumerate()).collect();
    tracks.par_iter_mut().try_for_each(|(class, track)| {
        **track = process(*class, track)?;
        Ok(())
    })
}
