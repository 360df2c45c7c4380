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

/// Mends or refuses a split by labels that does not suit the classes. A recording is only ever moved
/// from training to validation, so the test set stays the same for every choice of classes.
pub(crate) fn cover_classes(sources: &mut [Clips], findings: &mut Findings) {
    let lacks_events = |sources: &[Clips], part| {
        let mut clips = sources.iter().flat_map(|source| source.of(part)).peekable();
        clips.peek().is_some() && clips.all(|clip| !clip.events.iter().any(Event::is_scored))
    };
    let classes_in = |part| {
        let events = sources
            .iter()
            .flat_map(|source| source.of(part))
            .filter(|clip| clip.path.is_some())
            .flat_map(|clip| &clip.events);
        BTreeSet::from_iter(events.filter(|event| is_example(event)).map(|event| event.class))
    };
    for (part, set) in [(Part::Validation, "the validation set"), (Part::Test, "the test set")] {
        if !classes_in(part).is_subset(&classes_in(Part::Training)) {
            return findings.errors.push(sources[0].error(None, cannot_hold_out(set, SplitBy::Labels)));
        }
    }
    let advice =
        "raise its share, or set `data.split_by = \"classes\"`, with which it depends on the classes";
    if lacks_events(sources, Part::Validation) {
        let units = units(sources, SplitBy::Classes);
        assign(sources, &choose(&units, 0, Keep::EveryClass), Part::Validation);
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
    let mut held = choose(&units, wanted, Keep::EveryClass);
    // A table may have a label of its own for every recording, which `data.classes` leaves out or `data.merge` joins.
    if split_by == SplitBy::Labels && !has_events(&held) {
        held = choose(&units, wanted, Keep::SharedClasses);
    }
    let (key, set) = match part {
        Part::Test => ("data.test_share", "the test set"),
        _ => ("data.validation_share", "the validation set"),
    };
    if !has_events(&held) {
        findings.errors.push(sources[0].error(None, cannot_hold_out(set, split_by)));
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

fn is_example(event: &Event) -> bool {
    event.offset > event.onset && event.is_scored()
}

fn cannot_hold_out(set: &str, split_by: SplitBy) -> String {
    let also = if split_by == SplitBy::Labels { " and `data.split_by = \"classes\"`" } else { "" };
    format!(
        "no recording or group with events can be held out as {set} without leaving a class untrained; name that set, \
         annotate more recordings, or leave rare labels out with `data.classes`{also}"
    )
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
                let events = clip.events.iter().filter(|event| is_example(event));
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

/// The classes of which training must keep an example.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    EveryClass,
    /// Those that more than one unit has.
    SharedClasses,
}

/// Units with about `wanted` recordings in all: first those that bring a new class, then any that fit. Training
/// keeps an example of the classes that `keep` names.
fn choose(units: &[Unit], wanted: usize, keep: Keep) -> Vec<&Unit> {
    let mut choice = Choice { taken: vec![false; units.len()], ..Choice::default() };
    units
        .iter()
        .flat_map(|unit| &unit.classes)
        .for_each(|&class| *choice.in_training.entry(class).or_default() += 1);
    if keep == Keep::SharedClasses {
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
    /// Takes the unit, unless it is training's last example of a class that training must keep.
    fn take(&mut self, index: usize, unit: &Unit) {
        let is_spare = |class| self.in_training.get(class).is_none_or(|&units| units > 1);
        if !self.taken[index] && unit.classes.iter().all(is_spare) {
            self.taken[index] = true;
            self.recordings += unit.clips.len();
            self.classes.extend(&unit.classes);
            for &class in &unit.classes {
                self.in_training.entry(class).and_modify(|units| *units -= 1);
            }
        }
    }
}
