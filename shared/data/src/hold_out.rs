//! Making a validation or test set out of the strong training set.

use std::collections::{BTreeSet, HashMap};

use sedcoord_sweep::{Data, SplitBy};
use sedcoord_tables::{clip_id, label_key};

use crate::findings::Findings;
use crate::source::{Clips, Part};
use crate::{Digest, Event};

/// A group, or a recording that is in none. It is held out whole or not at all.
#[derive(Default)]
struct Unit {
    /// Each a source and a clip of it.
    clips: Vec<(usize, usize)>,
    /// The classes of its events, or their labels if the split goes by those.
    classes: BTreeSet<usize>,
    is_group: bool,
}

/// Holds out the sets that `data` asks for. A split by labels comes before the events are given their classes, and
/// a split by classes after.
pub(crate) fn hold_out(sources: &mut [Clips], data: &Data, findings: &mut Findings) {
    if !data.has(&data.validation) {
        findings.validation_split =
            hold_out_share(sources, Part::Validation, data.validation_share, data.split_by, findings);
    }
    if data.test_share > 0.0 {
        hold_out_share(sources, Part::Test, data.test_share, data.split_by, findings);
    }
}

/// Mends or refuses a set that was held out by labels and has no event of any class. A recording is only ever moved
/// from training to validation, so the test set stays the same for every choice of classes.
pub(crate) fn cover_classes(sources: &mut [Clips], findings: &mut Findings) {
    let lacks_events = |sources: &[Clips], part| {
        let mut clips = sources.iter().flat_map(|source| source.of(part)).peekable();
        clips.peek().is_some() && clips.all(|clip| !clip.events.iter().any(Event::is_scored))
    };
    let advice =
        "raise its share, or set `data.split_by = \"classes\"`, with which it depends on the classes";
    if lacks_events(sources, Part::Validation) {
        let units = units(sources, SplitBy::Classes);
        assign(sources, &choose(&units, 0, Spare::Shared), Part::Validation);
    }
    for (part, set) in [(Part::Validation, "validation"), (Part::Test, "test")] {
        if lacks_events(sources, part) {
            let cause = format!("the held-out {set} set has no event of any of `data.classes`; {advice}");
            findings.errors.push(sources[0].error(None, cause));
        }
    }
}

/// Gives about `share` of the recordings in `sources` the new `part`. Returns a sentence that says how many, unless
/// that has become a warning or an error.
fn hold_out_share(
    sources: &mut [Clips],
    part: Part,
    share: f64,
    split_by: SplitBy,
    findings: &mut Findings,
) -> Option<String> {
    let recordings: usize = sources.iter().map(|source| source.paths().count()).sum();
    if recordings == 0 {
        return None;
    }
    findings.errors.extend(sources.iter_mut().filter_map(|source| source.faults.split_clip.take()));
    let units = units(sources, split_by);
    let wanted = (share * recordings as f64).round() as usize;
    let count = |held: &[&Unit]| held.iter().map(|unit| unit.clips.len()).sum::<usize>();
    let has_events = |held: &[&Unit]| held.iter().any(|unit| !unit.classes.is_empty());
    let mut held = choose(&units, wanted, Spare::Shared);
    // A table may have a label of its own for nearly every recording, which `data.classes` then leaves out.
    if split_by == SplitBy::Labels && (!has_events(&held) || 2 * count(&held) < wanted) {
        held = choose(&units, wanted, Spare::AlsoUnique);
    }
    let (key, set) = match part {
        Part::Test => ("data.test_share", "the test set"),
        _ => ("data.validation_share", "the validation set"),
    };
    if !has_events(&held) {
        let advice = match split_by {
            SplitBy::Labels => "make labels one class with `data.merge` and `data.split_by = \"classes\"`",
            SplitBy::Classes => "leave rare labels out with `data.classes`",
        };
        let cause = format!(
            "no recording or group with events can be held out as {set} without leaving a class untrained; name that \
             set, annotate more recordings, or {advice}"
        );
        findings.errors.push(sources[0].error(None, cause));
        return None;
    }
    assign(sources, &held, part);
    let groups = held.iter().filter(|unit| unit.is_group).count();
    let all_groups = units.iter().filter(|unit| unit.is_group).count();
    let whole = if all_groups > 0 {
        format!(", with {groups} of {all_groups} groups kept whole")
    } else {
        String::new()
    };
    let outcome =
        format!("{} of the strong set's {recordings} recordings are held out as {set}{whole}", count(&held));
    if count(&held).abs_diff(wanted) > (wanted / 2).max(1) {
        findings.warnings.push(format!("{outcome}, although `{key}` asks for {wanted}"));
        return None;
    }
    Some(format!("{outcome} (`{key}`)"))
}

fn assign(sources: &mut [Clips], units: &[&Unit], part: Part) {
    for &(source, clip) in units.iter().flat_map(|unit| &unit.clips) {
        sources[source].clips[clip].part = part;
    }
}

/// Those still in training, in the order of a hash of their names. So the choice follows neither the seed nor the
/// order of rows, and changes little when recordings are added.
fn units(sources: &[Clips], split_by: SplitBy) -> Vec<Unit> {
    let (mut units, mut labels) = (HashMap::<_, Unit>::new(), HashMap::new());
    for (number, source) in sources.iter().enumerate() {
        // Each table numbers its own labels.
        let common_number = |label: &String| {
            let next = labels.len();
            *labels.entry(label_key(label)).or_insert(next)
        };
        let common_numbers = Vec::from_iter(source.labels.iter().map(common_number));
        for (index, clip) in source.clips.iter().enumerate() {
            if clip.part == Part::Training && clip.path.is_some() {
                let name = match &clip.group {
                    Some(group) => format!("group {group}"),
                    None => format!("recording {number} {}", clip_id(&clip.name)),
                };
                let unit = units.entry(Digest::of(name.as_bytes()).0).or_default();
                unit.is_group = clip.group.is_some();
                unit.clips.push((number, index));
                let events =
                    clip.events.iter().filter(|event| event.offset > event.onset && event.is_scored());
                unit.classes.extend(events.map(|event| match split_by {
                    SplitBy::Labels => common_numbers[event.class],
                    SplitBy::Classes => event.class,
                }));
            }
        }
    }
    let mut units = Vec::from_iter(units);
    units.sort_unstable_by_key(|(hash, _)| *hash);
    units.into_iter().map(|(_, unit)| unit).collect()
}

/// Which units training can do without.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Spare {
    /// Those whose every class stays in training.
    Shared,
    /// Also those that have, beside such classes, some that no other unit ever had.
    AlsoUnique,
}

/// Units with about `wanted` recordings in all: first those that bring a new class, then any that fit. Training
/// keeps the examples that it cannot `spare`.
fn choose(units: &[Unit], wanted: usize, spare: Spare) -> Vec<&Unit> {
    let mut choice = Choice { taken: vec![false; units.len()], ..Choice::default() };
    units
        .iter()
        .flat_map(|unit| &unit.classes)
        .for_each(|&class| *choice.in_training.entry(class).or_default() += 1);
    if spare == Spare::AlsoUnique {
        choice.in_training.retain(|_, units| *units > 1);
    }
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
    /// For each class that training must keep, the units with it that are not taken.
    in_training: HashMap<usize, usize>,
}

impl Choice {
    /// Takes the unit, unless it is training's last example of a class or has only classes that training lacks.
    fn take(&mut self, index: usize, unit: &Unit) {
        let fewest = unit.classes.iter().filter_map(|class| self.in_training.get(class)).min();
        if !self.taken[index] && fewest.map_or(unit.classes.is_empty(), |&units| units > 1) {
            self.taken[index] = true;
            self.recordings += unit.clips.len();
            self.classes.extend(&unit.classes);
            for &class in &unit.classes {
                self.in_training.entry(class).and_modify(|units| *units -= 1);
            }
        }
    }
}
