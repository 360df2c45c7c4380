//! Recordings and groups that two sets share.

use std::collections::{BTreeSet, HashMap, HashSet};

use sedcoord_tables::clip_id;

use crate::Digest;
use crate::classes::some_of;
use crate::findings::Findings;
use crate::source::{Clip, Clips, Part};
use crate::sources::Sources;

/// Keeps the clips that were held out away from training. Where the user chose the sets, it refuses test clips among
/// the others, and warns of validation clips among those that train.
pub(crate) fn settle(sources: &mut Sources, exclude_audioset: bool, findings: &mut Findings) {
    protect_held_out(sources, &mut findings.warnings);
    protect_weak_validation(sources, &mut findings.warnings);
    let tests =
        sources.test_sets().flat_map(|(name, _, clips)| clips.into_iter().map(move |clip| (name, clip)));
    let tested = Sounds::of(tests);
    if let Some(source) = &mut sources.audioset {
        let held_out = Sounds::playing(Part::WeakValidation, &sources.weak);
        // Its names identify the video and the excerpt, so they give a clip away even where two downloads differ.
        let is_tested = |clip: &Clip| tested.twin(clip).is_some() || tested.has_name_of(clip);
        findings.warnings.extend(settle_audioset(source, is_tested, "in a test set", exclude_audioset));
        let is_held_out = |clip: &Clip| held_out.has_name_of(clip);
        findings.warnings.extend(settle_audioset(
            source,
            is_held_out,
            "held out for validation",
            exclude_audioset,
        ));
    }
    for source in
        [&sources.strong, &sources.weak, &sources.unlabeled, &sources.validation].into_iter().flatten()
    {
        let used = source.clips.iter().filter(|clip| !matches!(clip.part, Part::Test | Part::LeftOut));
        for (clip, finding) in tested.shared_with(used) {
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

/// Leaves out what is the same audio as a held-out strong clip, or is of its group.
fn protect_held_out(sources: &mut Sources, warnings: &mut Vec<String>) {
    for (part, set) in [(Part::Test, "the test set"), (Part::Validation, "the validation set")] {
        let held_out = Sounds::playing(part, &sources.strong);
        let others = sources.audioset.iter_mut().chain(&mut sources.weak).chain(&mut sources.unlabeled);
        for source in sources.strong.iter_mut().chain(others) {
            let leaks = |clip: &Clip| clip.part != part && held_out.gives_away(clip);
            let outcome =
                format!("are left out, for sharing their audio or group with those held out as {set}");
            warnings.extend(reassign(source, leaks, Part::LeftOut, &outcome));
        }
    }
}

/// A weak clip that trains with other labels is not held out after all, and one that is has no unlabeled twin.
fn protect_weak_validation(sources: &mut Sources, warnings: &mut Vec<String>) {
    let trained = Sounds::playing(Part::Training, sources.strong.iter().chain(&sources.weak));
    for source in &mut sources.weak {
        let is_trained = |clip: &Clip| clip.part == Part::WeakValidation && trained.gives_away(clip);
        let outcome = "are not held out, for sharing their audio or group with clips that train";
        warnings.extend(reassign(source, is_trained, Part::Training, outcome));
    }
    let held_out = Sounds::playing(Part::WeakValidation, &sources.weak);
    for source in &mut sources.unlabeled {
        let outcome = "are left out, for being among the held-out weak clips";
        warnings.extend(reassign(source, |clip| held_out.gives_away(clip), Part::LeftOut, outcome));
    }
}

/// Gives `part` to the clips that `is_meant` picks, and says how many there were.
fn reassign(
    source: &mut Clips,
    is_meant: impl Fn(&Clip) -> bool,
    part: Part,
    outcome: &str,
) -> Option<String> {
    let meant = source.clips.iter_mut().filter(|clip| clip.part != Part::LeftOut && is_meant(clip));
    let count = meant.map(|clip| clip.part = part).count();
    (count > 0).then(|| format!("{}: {count} of its clips {outcome}", source.origin().display()))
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

    /// For the clips of `sources` that play `part`, and have audio.
    fn playing<'a>(part: Part, sources: impl IntoIterator<Item = &'a Clips>) -> Self {
        let clips = sources.into_iter().flat_map(|source| source.of(part));
        Self::of(clips.filter(|clip| clip.audio.is_some()).map(|clip| ("", clip)))
    }

    fn has_name_of(&self, clip: &Clip) -> bool {
        self.names.contains(&*clip_id(&clip.name))
    }

    /// Whether `clip` is one of these, or of the same group as one.
    fn gives_away(&self, clip: &Clip) -> bool {
        self.twin(clip).is_some() || clip.group.as_ref().is_some_and(|group| self.groups.contains(group))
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

/// AudioSet strong holds some of DESED's dev-test clips, and some of its weak ones.
fn settle_audioset(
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
