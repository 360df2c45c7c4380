//! From labels to classes.

use sedcoord_data::Manifest;

use crate::lab::{Lab, STRONG, TEST, VALIDATION};

const WEAK: &str = "train/weak";

/// The events and tags of each class, in all sets together.
fn counts(manifest: &Manifest) -> Vec<usize> {
    let clips =
        manifest.training_sets().into_iter().chain(manifest.tests.values()).flat_map(|set| &set.recordings);
    let labels = Vec::from_iter(
        clips.flat_map(|clip| clip.events.iter().map(|event| event.class).chain(clip.tags.clone())),
    );
    (0..manifest.classes.len()).map(|class| labels.iter().filter(|&&label| label == class).count()).collect()
}

#[test]
fn a_subset_keeps_its_order_and_every_clip() {
    let lab = Lab::new();
    let all = counts(&lab.inspect("").unwrap());
    lab.edit_table(TEST, |table| table + "0.wav\t0\t1\tDog\n");
    let two = lab.inspect("data.classes = ['horn', 'Chirp']").unwrap();
    assert_eq!(
        (&two.classes[..], counts(&two)),
        (&["horn".into(), "Chirp".into()][..], vec![all[2], all[0]])
    );
    let one = lab.inspect("data.classes = ['Hiss']").unwrap();
    assert_eq!((counts(&one), one.strong.recordings.len()), (vec![all[1]], 12));
}

#[test]
fn merged_labels_are_one_class() {
    let lab = Lab::new();
    let all = counts(&lab.inspect("").unwrap());
    lab.edit_table(STRONG, |table| table.replacen("Horn", "horn", 1));
    let merged = lab.inspect("data.merge.Tone = ['Horn', 'Chirp']").unwrap();
    assert_eq!(
        (&merged.classes[..], counts(&merged)),
        (&["Hiss".into(), "Tone".into()][..], vec![all[1], all[0] + all[2]])
    );
    assert!(lab.inspect("").unwrap_err().to_string().contains("or name it in `data.merge`"));
}

#[test]
fn a_name_that_no_table_has_is_refused() {
    for lines in ["data.classes = ['Horn', 'Hsis']", "data.merge.Tone = ['Horn', 'Hsis']"] {
        let error = Lab::new().inspect(lines).unwrap_err().to_string();
        assert!(
            error.ends_with(r#"names "Hsis", but the tables' labels are ["Chirp", "Hiss", "Horn"]"#),
            "{error}"
        );
    }
}

#[test]
fn names_may_hold_spaces_accents_and_commas() {
    let lab = Lab::new();
    let before = counts(&lab.inspect("").unwrap());
    for set in [STRONG, WEAK, VALIDATION, TEST] {
        let accented = if set == WEAK { "Mole\u{301}cule" } else { "Molécule" };
        lab.edit_table(set, |table| {
            table.replace("Chirp", "Chirp, tweet").replace("Hiss", "Gas leak").replace("Horn", accented)
        });
    }
    let manifest = lab.inspect("").unwrap();
    assert_eq!(manifest.classes, ["Chirp, tweet", "Gas leak", "Molécule"]);
    assert_eq!((counts(&manifest), manifest.warnings.len()), (before, 0));
}

#[test]
fn any_one_set_may_lack_a_class() {
    for (sets, warning) in [
        (&[STRONG, WEAK][..], "training set"),
        (&[VALIDATION], "validation set"),
        (&[TEST], "test set `dev_test`"),
    ] {
        let lab = Lab::new();
        sets.iter().for_each(|set| lab.edit_table(set, |table| table.replace("Hiss", "Horn")));
        let manifest = lab.inspect("").unwrap();
        assert_eq!(
            (manifest.classes.len(), manifest.warnings),
            (3, vec![format!("the {warning} has no example of [\"Hiss\"]")])
        );
    }
    let lab = Lab::new();
    lab.edit_table(TEST, |table| table + "0.wav\t0\t1\tDog\n");
    assert_eq!(lab.inspect("data.classes = ['Horn', 'Dog']").unwrap().warnings.len(), 2);
    assert!(
        lab.inspect("data.classes = ['Dog']").unwrap_err().to_string().contains("cannot pick the best epoch")
    );
}
