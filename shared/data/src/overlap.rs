//! Recordings that two sets share.

use std::collections::{HashMap, HashSet};

use sedcoord_tables::clip_id;

use crate::source::{Clip, Clips};
use crate::{Digest, Result, Set};

/// The recordings of some sets, by their samples.
pub(crate) struct Sounds<'a> {
    by_sound: HashMap<Digest, (&'a str, &'a Clip)>,
    names: HashSet<String>,
}

impl<'a> Sounds<'a> {
    /// For sources and the names of their sets.
    pub fn of(sets: impl Iterator<Item = (&'a str, &'a Clips)>) -> Self {
        let mut sounds = Self { by_sound: HashMap::new(), names: HashSet::new() };
        for (set, source) in sets {
            for clip in &source.clips {
                sounds.names.insert(clip_id(&clip.name).into_owned());
                sounds.by_sound.extend(sound(clip).map(|sound| (sound, (set, clip))));
            }
        }
        sounds
    }

    fn twin(&self, clip: &Clip) -> Option<(&'a str, &'a Clip)> {
        self.by_sound.get(&sound(clip)?).copied()
    }

    /// Says which clips of `source` are among these, if any are, with the first of them.
    pub fn shared_with<'b>(&self, source: &'b Clips) -> Option<(&'b Clip, String)> {
        let mut shared = source.clips.iter().filter_map(|clip| Some((clip, self.twin(clip)?)));
        let (clip, (set, twin)) = shared.next()?;
        let (count, all) = (1 + shared.count(), source.clips.len());
        let twin = twin.path.as_ref()?.display();
        Some((
            clip,
            format!(
                "{:?} is the same audio as {twin} in `{set}` (shared: {count} of {all} clips)",
                clip.name
            ),
        ))
    }

    /// Fails if `source`, which is for training or validation, shares a recording with these test sets.
    pub fn refuse_overlap(&self, source: &Clips) -> Result<()> {
        match self.shared_with(source) {
            None => Ok(()),
            Some((clip, finding)) => Err(source.error(
                Some(clip),
                format!("{finding}; training and validation data must not overlap a test set"),
            )),
        }
    }

    /// AudioSet strong holds some of DESED's dev-test clips. Its names identify the video and the excerpt, so
    /// they give a clip away even where two downloads of it differ.
    pub fn settle_audioset(&self, source: &mut Clips, exclude: bool) -> Option<String> {
        let is_tested = |clip: &Clip| self.twin(clip).is_some() || self.names.contains(&*clip_id(&clip.name));
        settle(source, is_tested, "in a test set", exclude)
    }
}

/// AudioSet strong also holds some of the weak clips, and so some of those that are held out to pick the best epoch.
pub(crate) fn settle_held_out(source: &mut Clips, held_out: &Set, exclude: bool) -> Option<String> {
    let names: HashSet<_> = held_out.recordings.iter().map(|recording| clip_id(&recording.name)).collect();
    settle(source, |clip| names.contains(&clip_id(&clip.name)), "held out for validation", exclude)
}

fn settle(
    source: &mut Clips,
    is_shared: impl Fn(&Clip) -> bool,
    place: &str,
    exclude: bool,
) -> Option<String> {
    let count = source.clips.iter().filter(|clip| clip.audio.is_some() && is_shared(clip)).count();
    let outcome = if exclude {
        source.clips.retain(|clip| !is_shared(clip));
        "they are left out of training"
    } else {
        "they are trained on, because `data.exclude_audioset_overlap` is false"
    };
    (count > 0)
        .then(|| format!("{}: {count} of its clips are also {place}; {outcome}", source.origin().display()))
}

fn sound(clip: &Clip) -> Option<Digest> {
    clip.audio?.sound
}
