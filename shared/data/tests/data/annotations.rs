//! What the columns of annotations mean for training.

use sedcoord_data::{Manifest, Window, discover};
use sedcoord_tables::Options;

use crate::lab::{Lab, names};

const SETS: &str = "data.strong = { audio = 'field', labels = 'strong.csv' }
    data.weak = { audio = 'tagged', labels = 'weak.csv' }
    data.validation = { audio = 'other', labels = 'other' }
    features = { sample_rate = 8000, clip_seconds = 2 }";

fn lab(strong: &str, weak: &str) -> Lab {
    let lab = Lab::new();
    ["field/a.wav", "tagged/t.wav", "other/v.wav"].into_iter().for_each(|path| lab.record(path, 2.0));
    lab.write("other/v.txt", "0\t1\tOwl\n");
    lab.write("strong.csv", format!("filename,onset,offset,event_label,confidence\n{strong}"));
    lab.write("weak.csv", format!("filename,event_labels,confidence\n{weak}"));
    lab
}

#[test]
fn a_confidence_is_the_target_after_a_trip_through_the_manifest() {
    let lab = lab(
        "a.wav,0,1,Owl,0.75\na.wav,0.5,1.5,Owl,0.25\na.wav,1,2,Frog,\n",
        "t.wav,Owl,0.25\nt.wav,Frog,0.75\n",
    );
    lab.inspect_own(SETS).unwrap().save(&lab.path("manifest.json")).unwrap();
    let manifest = Manifest::load(&lab.path("manifest.json")).unwrap();
    let (geometry, window) = (lab.settings(SETS).geometry(), Window { recording: 0, start: 0 });
    let targets = manifest.strong.strong_targets(window, &geometry, 2);
    let at =
        |seconds: f64| &targets[2 * (seconds / geometry.seconds(geometry.frame_samples())) as usize..][..2];
    assert_eq!([at(0.2), at(0.7), at(1.3), at(1.8)], [[0.0, 0.75], [0.0, 0.75], [1.0, 0.25], [1.0, 0.0]]);
    assert_eq!(manifest.weak.weak_targets(window, &geometry, 2), [0.75, 0.25]);
    assert_eq!(manifest.weak.recordings[0].tags, [0]);
    assert!(
        manifest.warnings.iter().any(|warning| warning.contains("2 of 3 labels have a confidence below 1"))
    );
}

#[test]
fn only_a_confidence_below_one_changes_what_a_job_is_identified_by() {
    let digest = |strong: &str, weak: &str| {
        let lab = lab(&format!("a.wav,0,1,Owl,{strong}\n"), &format!("t.wav,Owl,{weak}\n"));
        let manifest = lab.inspect_own(SETS).unwrap();
        (
            manifest.training_digest(),
            serde_json::to_string(&manifest.training_sets()).unwrap().contains("confidence"),
        )
    };
    let plain = digest("", "");
    assert!(!plain.1 && digest("1", "1.0") == plain);
    assert!(digest("0.9", "").0 != plain.0 && digest("", "0.9").0 != plain.0);
}

#[test]
fn two_sites_with_the_same_names_stay_two_recordings() {
    let lab = lab("", "t.wav,Owl,\n");
    ["field/north/0500.WAV", "field/south/0500.WAV"].into_iter().for_each(|path| lab.record(path, 2.0));
    let rows = "0,1,D:\\rec\\north\\0500.WAV,0,Owl\n3,4,D:\\rec\\south\\0500.WAV,1,Frog\n";
    lab.write(
        "strong.csv",
        format!("Begin Time (s),End Time (s),Begin Path,File Offset (s),Species\n{rows}"),
    );
    assert_eq!(names(&lab.inspect_own(SETS).unwrap().strong), ["north/0500.WAV", "south/0500.WAV"]);
    let north = lab.inspect_own(&SETS.replace("'field'", "'field/north'")).unwrap();
    assert_eq!((names(&north.strong), &north.classes[..]), (vec!["0500.WAV"], &["Owl".to_owned()][..]));
}

#[test]
fn a_table_that_is_another_sets_is_no_part_of_the_folder_that_holds_it() {
    let lab = Lab::new();
    ["field/a.wav", "field/b.wav"].into_iter().for_each(|path| lab.record(path, 1.0));
    lab.write("field/a.txt", "0\t1\tOwl\n");
    lab.write("field/val.csv", "filename,onset,offset,event_label\nb.wav,0,1,Owl\n");
    let sets = "data.strong = { audio = 'field', labels = 'field' }
        data.validation = { audio = 'field', labels = 'field/val.csv' }";
    assert_eq!(names(&lab.inspect_own(sets).unwrap().strong), ["a"]);
}

#[test]
fn sets_are_found_by_the_columns_that_the_user_names() {
    let lab = Lab::new();
    ["own/a.wav", "own/b.wav", "own/c.wav"].into_iter().for_each(|path| lab.record(path, 1.0));
    lab.write("own/train.csv", "file,t0,t1,label\na.wav,0,1,Owl\n");
    lab.write("own/val.txt", "b.wav\t0\t1\tOwl\n");
    lab.write("own/c.BirdNET.results.csv", "Start (s),End (s),Common name,File\n0,1,Owl,c.wav\n");
    assert!(
        discover(&lab.path("own"), &Options::default()).unwrap_err().to_string().contains("--onset-column")
    );
    let options =
        Options { onset_column: Some("t0".into()), offset_column: Some("t1".into()), ..Options::default() };
    let data = discover(&lab.path("own"), &options).unwrap();
    let sets =
        Vec::from_iter(data.sources().map(|source| (source.labels.clone().unwrap(), source.options())));
    assert_eq!(sets, [(lab.path("own/train.csv"), options), (lab.path("own/val.txt"), Options::default())]);
}
