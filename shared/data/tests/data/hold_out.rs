//! Validation and test sets made from the strong set.

use std::collections::BTreeSet;

use sedcoord_data::{Manifest, Result, Set};

use crate::lab::{Lab, names};

/// Inspects recordings that each have one event, given their label and group.
fn inspect(lab: &Lab, recordings: &[(String, String)], lines: &str) -> Result<Manifest> {
    let mut table = "filename,onset,offset,event_label,group\n".to_owned();
    for (number, (label, group)) in recordings.iter().enumerate() {
        lab.record(&format!("own/{number}.wav"), 0.05);
        table += &format!("{number}.wav,0,0.05,{label},{group}\n");
    }
    lab.write("own.csv", table);
    lab.inspect_own(&format!("data.strong = {{ audio = 'own', labels = 'own.csv' }}\n{lines}"))
}

fn numbers(set: &Set) -> BTreeSet<usize> {
    names(set).iter().map(|name| name.trim_end_matches(".wav").parse().unwrap()).collect()
}

fn classes(set: &Set) -> BTreeSet<usize> {
    set.recordings.iter().flat_map(|clip| &clip.events).map(|event| event.class).collect()
}

#[test]
fn whole_recordings_are_held_out_with_every_class_that_training_can_spare() {
    let labels = ["Once", "Twice", "Twice"].into_iter().chain(["Often"; 17]);
    let recordings = Vec::from_iter(labels.map(|label| (label.to_owned(), String::new())));
    let manifest = inspect(&Lab::new(), &recordings, "data.test_share = 0.25").unwrap();
    let sets = [&manifest.strong, &manifest.validation, &manifest.tests["held_out"]];
    assert_eq!(sets.map(|set| numbers(set).len()), [11, 4, 5]);
    assert_eq!(BTreeSet::from_iter(sets.into_iter().flat_map(numbers)).len(), 20);
    assert_eq!(sets.map(|set| classes(set).len()), [3, 2, 1]);
    assert!(manifest.warnings.iter().all(|warning| !warning.contains("held out")), "{:?}", manifest.warnings);
    let split = manifest.validation_split.unwrap();
    assert!(split.starts_with("4 of the strong set's 20 recordings are held out as the validation set"));
}

#[test]
fn the_test_set_is_the_same_for_any_classes_and_merges() {
    let (lab, mut random) = (Lab::new(), fastrand::Rng::with_seed(2));
    let mut moved_by_classes = 0;
    for _ in 0..5 {
        let label = |number: usize| {
            ["A", "B", "C", "D", "E"][if number < 20 { number % 5 } else { random.usize(..2) }]
        };
        let recordings = Vec::from_iter((0..40).map(label).map(|label| (label.to_owned(), String::new())));
        let split = |lines: &str| {
            let manifest = inspect(&lab, &recordings, &format!("data.test_share = 0.2\n{lines}")).unwrap();
            [&manifest.validation, &manifest.tests["held_out"]].map(numbers)
        };
        assert_eq!(split("data.split_by = 'classes'"), split(""));
        for lines in ["data.classes = ['E']", "data.classes = ['D', 'A']", "data.merge.X = ['A', 'C', 'E']"] {
            assert_eq!(split(lines), split(""), "{lines}");
            moved_by_classes +=
                usize::from(split(&format!("{lines}\ndata.split_by = 'classes'")) != split(""));
        }
    }
    assert!(moved_by_classes > 0);
}

#[test]
fn a_class_that_the_labels_split_misses_is_validated_but_never_moves_the_test_set() {
    let lab = Lab::new();
    let recordings = Vec::from_iter((0..20).map(|number| (format!("L{}", number % 5), String::new())));
    let shares = "data.validation_share = 0.05\ndata.test_share = 0.2";
    let all = inspect(&lab, &recordings, shares).unwrap();
    let mut refused = 0;
    for label in 0..5 {
        match inspect(&lab, &recordings, &format!("{shares}\ndata.classes = ['L{label}']")) {
            Ok(manifest) => {
                assert_eq!(numbers(&manifest.tests["held_out"]), numbers(&all.tests["held_out"]));
                assert!(numbers(&manifest.validation).is_superset(&numbers(&all.validation)));
                assert_eq!([&manifest.strong, &manifest.validation].map(|set| classes(set).len()), [1, 1]);
            }
            Err(error) => {
                assert!(
                    error.to_string().contains("test set has no event of any of `data.classes`"),
                    "{error}"
                );
                refused += 1;
            }
        }
    }
    assert_eq!(refused, 1);
}

#[test]
fn a_remark_on_every_recording_does_not_keep_them_all_in_training() {
    let with_remark = |number| (format!("Owl,\n{number}.wav,0,0.01,Remark {number}"), String::new());
    let recordings = Vec::from_iter((0..10).map(with_remark));
    let manifest =
        inspect(&Lab::new(), &recordings, "data.classes = ['Owl']\ndata.test_share = 0.3").unwrap();
    let sets = [&manifest.strong, &manifest.validation, &manifest.tests["held_out"]];
    assert_eq!(sets.map(|set| numbers(set).len()), [5, 2, 3]);
}

#[test]
fn labels_that_occur_once_are_held_out_only_if_they_are_merged() {
    let (lab, labels) = (Lab::new(), Vec::from_iter((0..10).map(|number| format!("Species {number}"))));
    let recordings = Vec::from_iter(labels.iter().map(|label| (label.clone(), String::new())));
    let merged = inspect(&lab, &recordings, &format!("data.merge.Bird = {labels:?}")).unwrap();
    assert_eq!([&merged.strong, &merged.validation].map(|set| numbers(set).len()), [8, 2]);
    let error = inspect(&lab, &recordings, "").unwrap_err().to_string();
    assert!(error.contains("without leaving a class untrained"), "{error}");
}

#[test]
fn a_share_that_the_groups_do_not_allow_is_a_warning() {
    let recordings = Vec::from_iter((0..20).map(|number| ("Owl".to_owned(), format!("site {}", number % 2))));
    let manifest = inspect(&Lab::new(), &recordings, "data.validation_share = 0.1").unwrap();
    assert!(
        manifest.warnings[0].ends_with("although `data.validation_share` asks for 2"),
        "{:?}",
        manifest.warnings
    );
}

#[test]
fn no_group_is_ever_split() {
    let (lab, mut random) = (Lab::new(), fastrand::Rng::with_seed(1));
    for groups in 2..12 {
        let group = |number: usize| if number < groups { number } else { random.usize(..groups) };
        let members = Vec::from_iter((0..30).map(group));
        let recordings =
            Vec::from_iter(members.iter().map(|group| ("Owl".to_owned(), format!("site {group}"))));
        let share = random.f64() * 0.4 + 0.05;
        let manifest = inspect(&lab, &recordings, &format!("data.validation_share = {share}")).unwrap();
        let [trained, held] = [&manifest.strong, &manifest.validation]
            .map(|set| BTreeSet::from_iter(numbers(set).into_iter().map(|number| members[number])));
        assert!(trained.is_disjoint(&held) && !trained.is_empty() && !held.is_empty());
        let split = manifest.validation_split.as_ref().unwrap_or(&manifest.warnings[0]);
        assert!(split.contains(&format!("{} of {groups} groups kept whole", held.len())), "{split}");
    }
}

#[test]
fn weak_clips_are_held_out_by_group_too() {
    let lab = Lab::new();
    lab.edit_table("train/weak", |table| {
        let groups = ["group"].into_iter().chain(["a", "b"].into_iter().cycle());
        table.lines().zip(groups).map(|(line, group)| format!("{line}\t{group}\n")).collect()
    });
    let manifest = lab.inspect("data.weak_validation_share = 0.5").unwrap();
    assert_eq!(Vec::from_iter(numbers(&manifest.weak_validation)), [0, 2, 4, 6, 8]);
}

#[test]
fn nothing_that_is_held_out_trains_by_way_of_another_set() {
    let lab = Lab::new();
    let recordings = vec![("Owl".to_owned(), String::new()); 10];
    (10..30).for_each(|number| lab.record(&format!("own/{number}.wav"), 0.05));
    let rows = (0..25).map(|number| format!("{number}.wav,Owl\n"));
    lab.write("tags.csv", format!("filename,event_labels\n{}", String::from_iter(rows)));
    let lines = "data.weak = { audio = 'own', labels = 'tags.csv' }\ndata.unlabeled.audio = 'own'
        data.test_share = 0.2\ndata.weak_validation_share = 0.4";
    let manifest = inspect(&lab, &recordings, lines).unwrap();
    let held = [&manifest.validation, &manifest.tests["held_out"], &manifest.weak_validation].map(numbers);
    let all_held = BTreeSet::from_iter(held.iter().flatten().copied());
    assert!(
        held.iter().all(|set| set.len() >= 2)
            && all_held.len() == held.iter().map(BTreeSet::len).sum::<usize>()
    );
    let all_but_held = |count| &BTreeSet::from_iter(0..count) - &all_held;
    assert_eq!(
        [&manifest.strong, &manifest.weak, &manifest.unlabeled].map(numbers),
        [10, 25, 30].map(all_but_held)
    );
    assert_eq!(manifest.strong.recordings.len(), 6);
}

#[test]
fn what_cannot_be_held_out_is_refused() {
    let (lab, owl) = (Lab::new(), |group: &str| ("Owl".to_owned(), group.to_owned()));
    let error = inspect(&lab, &[owl("a"), owl("a")], "").unwrap_err().to_string();
    assert!(error.contains("no recording or group with events can be held out"), "{error}");
    let split = ("Owl,a\n1.wav,0,0.01,Owl".to_owned(), "b".to_owned());
    let error = inspect(&lab, &[owl("b"), split], "").unwrap_err().to_string();
    assert!(error.contains("own.csv:4: the clip is in the group \"b\" here, but in \"a\""), "{error}");
}
