//! Making a validation or test set out of the strong training set.

use std::collections::{BTreeSet, HashMap};

use sedcoord_tables::clip_id;

use crate::Digest;
use crate::findings::Findings;
use crate::source::{Clips, Part};

/// A group, or a recording that is in none. It is held out whole or not at all.
#[derive(Default)]
struct Unit {
    /// Each a source and a clip of it.
    clips: Vec<(usize, usize)>,
    classes: BTreeSet<usize>,
    is_group: bool,
}

/// Gives about `share` of the recordings in `sources` the new `part`, and says so.
pub(crate) fn hold_out(sources: &mut [Clips], part: Part, share: f64, findings: &mut Findings) {
    let recordings: usize = sources.iter().map(|source| source.paths().count()).sum();
    if recordings == 0 {
        return;
    }
    findings.errors.extend(sources.iter_mut().filter_map(|source| source.faults.split_clip.take()));
    let units = units(sources);
    let held = choose(&units, (share * recordings as f64).round() as usize);
    let (key, set) = match part {
        Part::Test => ("data.test_share", "the test set"),
        _ => ("data.validation_share", "the validation set"),
    };
    if held.iter().all(|unit| unit.classes.is_empty()) {
        let cause = format!(
            "no recording or group with events can be held out as {set} without leaving a class untrained; name that \
             set, annotate more recordings, or leave rare labels out with `data.classes`"
        );
        return findings.errors.push(sources[0].error(None, cause));
    }
    let clips = Vec::from_iter(held.iter().flat_map(|unit| &unit.clips));
    let groups = held.iter().filter(|unit| unit.is_group).count();
    let all_groups = units.iter().filter(|unit| unit.is_group).count();
    let whole = if all_groups > 0 {
        format!(", with {groups} of {all_groups} groups kept whole")
    } else {
        String::new()
    };
    findings.warnings.push(format!(
        "{} of the strong set's {recordings} recordings are held out as {set}{whole} (`{key}`)",
        clips.len()
    ));
    clips.into_iter().for_each(|&(source, clip)| sources[source].clips[clip].part = part);
}

/// Those still in training, in the order of a hash of their names. So the choice follows neither the seed nor the
/// order of rows, and changes little when recordings are added.
fn units(sources: &[Clips]) -> Vec<Unit> {
    let mut units = HashMap::<_, Unit>::new();
    for (number, source) in sources.iter().enumerate() {
        for (index, clip) in source.clips.iter().enumerate() {
            if clip.part == Part::Training && clip.path.is_some() {
                let name = match &clip.group {
                    Some(group) => format!("group {group}"),
                    None => format!("recording {number} {}", clip_id(&clip.name)),
                };
                let unit = units.entry(Digest::of(name.as_bytes()).0).or_default();
                unit.is_group = clip.group.is_some();
                unit.clips.push((number, index));
                unit.classes.extend(
                    clip.events.iter().filter(|event| event.offset > event.onset).map(|event| event.class),
                );
            }
        }
    }
    let mut units = Vec::from_iter(units);
    units.sort_unstable_by_key(|(hash, _)| *hash);
    units.into_iter().map(|(_, unit)| unit).collect()
}

/// Units with about `wanted` recordings in all: first those that bring a new class, then any that fit. Training
/// keeps an example of every class.
fn choose(units: &[Unit], wanted: usize) -> Vec<&Unit> {
    let mut choice = Choice { taken: vec![false; units.len()], ..Choice::default() };
    units
        .iter()
        .flat_map(|unit| &unit.classes)
        .for_each(|&class| *choice.in_training.entry(class).or_default() += 1);
    // A unit fits if it brings the count nearer to that wanted.
    let fits = |choice: &Choice, unit: &Unit| 2 * choice.recordings + unit.clips.len() < 2 * wanted;
    let is_new = |choice: &Choice, unit: &Unit| !unit.classes.is_subset(&choice.classes);
    for (index, unit) in units.iter().enumerate() {
        if is_new(&choice, unit) && fits(&choice, unit) {
            choice.take(index, unit);
        }
    }
    // If every unit with events is too large, the smallest has to do.
    let mut by_size = Vec::from_iter(units.iter().enumerate());
    by_size.sort_by_key(|(_, unit)| unit.clips.len());
    for (index, unit) in by_size {
        if choice.classes.is_empty() && is_new(&choice, unit) {
            choice.take(index, unit);
        }
    }
    for (index, unit) in units.iter().enumerate() {
        if fits(&choice, unit) {
            choice.take(index, unit);
        }
    }
    units.iter().zip(choice.taken).filter_map(|(unit, taken)| taken.then_some(unit)).collect()
}

#[derive(Default)]
struct Choice {
    taken: Vec<bool>,
    recordings: usize,
    classes: BTreeSet<usize>,
    /// For each class, the units with it that are not taken.
    in_training: HashMap<usize, usize>,
}

impl Choice {
    /// Takes the unit, unless it is training's last example of a class.
    fn take(&mut self, index: usize, unit: &Unit) {
        if !self.taken[index] && unit.classes.iter().all(|class| self.in_training[class] > 1) {
            self.taken[index] = true;
            self.recordings += unit.clips.len();
            self.classes.extend(&unit.classes);
            unit.classes.iter().for_each(|class| *self.in_training.entry(*class).or_default() -= 1);
        }
    }
}
