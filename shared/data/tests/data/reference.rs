//! Real data, and the recipe's own targets.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use sedcoord_data::{Manifest, Set, inspect};
use sedcoord_sweep::{Settings, Sweep};
use sedcoord_tables as tables;

fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path)
}

fn inspect_in(folder: &str, lines: &str) -> Manifest {
    let sweep = Sweep::parse(&format!("name = 'a'\n{lines}"), &shared(folder).join("sweep.toml")).unwrap();
    inspect(&sweep.trials()[0].settings, tempfile::tempdir().unwrap().path(), |_, _| ()).unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn mini_desed_has_its_clips_and_events() {
    let manifest = inspect_in("data", "data.root = 'mini-desed'");
    let counts = |set: &Set| {
        (set.recordings.len(), set.recordings.iter().map(|clip| clip.events.len()).sum::<usize>())
    };
    assert_eq!(manifest.training_sets().map(counts), [(240, 832), (108, 0), (240, 0), (12, 0), (60, 201)]);
    assert_eq!(counts(&manifest.tests["dev_test"]), (120, 410));
    assert_eq!((manifest.classes.len(), manifest.warnings.len()), (10, 0));
}

#[test]
#[ignore = "needs ../shared"]
fn deseds_own_tables_have_their_rows_and_clips() {
    let table = |name: &str| shared("data/real-files/desed-metadata").join(format!("{name}.tsv"));
    for (name, clips, events) in
        [("validation", 1168, 4224), ("public", 692, 2765), ("synthetic", 2045, 6032)]
    {
        let read = tables::read_events(&table(name)).unwrap();
        let counted = read.clips.iter().map(|clip| clip.events.len()).sum();
        assert_eq!((read.clips.len(), counted, read.labels.len()), (clips, events, 10), "{name}");
    }
    assert_eq!(
        tables::read_events(&table("synthetic")).unwrap().clips[0].events[0].onset,
        0.2871594438738916
    );
    // Three of its 2247 tags repeat one in their row.
    let weak =
        tables::Faults::refuse(|faults| tables::read_tags(&table("weak"), &Default::default(), &[], faults))
            .unwrap();
    assert_eq!((weak.clips.len(), weak.clips.iter().map(|clip| clip.tags.len()).sum()), (1578, 2244));
    assert_eq!(
        tables::read_file_list(&table("unlabel_in_domain"), &Default::default()).unwrap().len(),
        14_412
    );
    assert_eq!(tables::read_durations(&table("public_meta")).unwrap().len(), 699);
    let seconds: f64 =
        tables::read_durations(&table("validation_durations")).unwrap().iter().map(|clip| clip.seconds).sum();
    assert!((seconds - 11_574.2).abs() < 1e-6);
}

#[test]
#[ignore = "needs ../shared"]
fn every_real_file_gives_windows_as_a_member_of_a_set() {
    let manifest = inspect_in(
        "golden/model",
        "data.strong = { audio = 'audio', labels = 'strong.tsv' }\ndata.validation = { audio = 'audio', labels = 'strong.tsv' }
        data.tests.real.audio = '../../data/real-files'",
    );
    let (set, features) = (&manifest.tests["real"], Settings::default().features);
    // Only the file of 15 s needs a second window.
    assert_eq!((set.recordings.len(), set.windows(&features).len()), (23, 24));
    let windowing = set.for_training(&features).windowing;
    for samples in set.recordings.iter().flat_map(|clip| clip.waveforms(windowing, 16_000).unwrap()) {
        assert!(samples.len() == 160_000 && samples.iter().all(|sample| sample.is_finite()));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn targets_are_the_recipes() {
    let manifest = inspect_in(
        "golden/model",
        "train.batch = [3, 3, 0]
        data.weak_validation_share = 0
        data.strong = { audio = 'audio', labels = 'strong.tsv' }
        data.weak = { audio = 'audio', labels = 'weak.tsv' }
        data.validation = { audio = 'audio', labels = 'strong.tsv' }",
    );
    let bytes = fs::read(shared("golden/model/features.safetensors")).unwrap();
    let golden = SafeTensors::deserialize(&bytes).unwrap();
    let tensor = |name| bytemuck::pod_collect_to_vec::<u8, f32>(golden.tensor(name).unwrap().data());
    let (features, geometry) = (Settings::default().features, Settings::default().geometry());

    let strong = manifest.strong.windows(&features).into_iter().flat_map(|window| {
        let targets = manifest.strong.strong_targets(window, &geometry, 10);
        (0..10 * 156).map(move |index| targets[index % 156 * 10 + index / 156])
    });
    assert_eq!(Vec::from_iter(strong), tensor("labels_strong"));
    let mut windows = manifest.weak.windows(&features);
    windows.sort_by_key(|window| &manifest.weak.recordings[window.recording].name);
    let weak = windows.into_iter().flat_map(|window| manifest.weak.weak_targets(window, &geometry, 10));
    assert_eq!(Vec::from_iter(weak), tensor("labels_weak"));
}
