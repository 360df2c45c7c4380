//! Recordings and groups that two sets share.

use std::collections::{BTreeSet, HashMap, HashSet};

use sedcoord_tables::clip_id;

use crate::classes::some_of;
use crate::findings::Findings;
use crate::source::{Clip, Clips, Part};
use crate::sources::Sources;
use crate::{Digest, Set};

/// Refuses test clips among the others, and warns of validation clips among those that train.
pub(crate) fn check(sources: &mut Sources, exclude_audioset: bool, findings: &mut Findings) {
    let tests =
        sources.test_sets().flat_map(|(name, _, clips)| clips.into_iter().map(move |clip| (name, clip)));
    let tested = Sounds::of(tests);
    if let Some(source) = &mut sources.audioset {
        // Its names identify the video and the excerpt, so they give a clip away even where two downloads differ.
        let is_tested =
            |clip: &Clip| tested.twin(clip).is_some() || tested.names.contains(&*clip_id(&clip.name));
        findings.warnings.extend(settle(source, is_tested, "in a test set", exclude_audioset));
    }
    for source in
        [&sources.strong, &sources.weak, &sources.unlabeled, &sources.validation].into_iter().flatten()
    {
        for (clip, finding) in tested.shared_with(source.clips.iter().filter(|clip| clip.part != Part::Test))
        {
            let cause = format!("{finding}; training and validation data must not overlap a test set");
            findings.errors.push(source.error(Some(clip), cause));
        }
    }

    let validated = Sounds::of(sources.validation_clips().map(|clip| ("validation", clip)));
    for source in sources.training() {
        let origin = source.origin().display();
        if let Some((_, finding)) = validated.shared_with(source.of(Part::Training)).first() {
            findings.warnings.push(format!("{origin}: {finding}; validation scores will be too high"));
        }
        let groups: BTreeSet<&String> = source.of(Part::Training).flat_map(|clip| &clip.group).collect();
        for (set, sounds) in [("the validation set", &validated), ("a test set", &tested)] {
            let shared =
                Vec::from_iter(groups.iter().copied().filter(|group| sounds.groups.contains(*group)));
            if !shared.is_empty() {
                findings
                    .warnings
                    .push(format!("{origin}: {set} also has the groups {}", some_of(shared.into_iter())));
            }
        }
    }
}

/// The recordings of some sets.
#[derive(Default)]
struct Sounds {
    /// Where each is, in words.
    by_sound: HashMap<Digest, String>,
    names: HashSet<String>,
    groups: HashSet<String>,
}

impl Sounds {
    /// For clips and the names of their sets.
    fn of<'a>(clips: impl Iterator<Item = (&'a str, &'a Clip)>) -> Self {
        let mut sounds = Self::default();
        for (set, clip) in clips {
            sounds.names.insert(clip_id(&clip.name).into_owned());
            sounds.groups.extend(clip.group.clone());
            if let Some((sound, path)) = sound(clip).zip(clip.path.as_ref()) {
                sounds.by_sound.insert(sound, format!("{} in `{set}`", path.display()));
            }
        }
        sounds
    }

    fn twin(&self, clip: &Clip) -> Option<&String> {
        self.by_sound.get(&sound(clip)?)
    }

    /// Those of `clips` that are among these, each with a sentence that says so.
    fn shared_with<'a>(&self, clips: impl Iterator<Item = &'a Clip>) -> Vec<(&'a Clip, String)> {
        let clips = Vec::from_iter(clips);
        let shared = Vec::from_iter(clips.iter().filter_map(|&clip| Some((clip, self.twin(clip)?))));
        let count = format!("shared: {} of {} clips", shared.len(), clips.len());
        let say = |(clip, twin): (&'a Clip, _)| {
            (clip, format!("{:?} is the same audio as {twin} ({count})", clip.name))
        };
        shared.into_iter().map(say).collect()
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
