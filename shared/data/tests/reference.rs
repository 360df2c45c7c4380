//! Real data, and the recipe's own targets.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use sedcoord_data::{Manifest, Set, inspect};
use sedcoord_sweep::{Settings, Sweep};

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
