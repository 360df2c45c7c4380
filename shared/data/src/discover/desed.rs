//! Recognising DESED's layout.

use std::path::{Path, PathBuf};

use sedcoord_sweep::{Data, Features, Source};

use crate::layout::{self, DEV_TEST_NAME, Layout, Place};
use crate::sources::exists;

/// In the order of the recipe's outputs.
pub const DESED_CLASSES: [&str; 10] = [
    "Alarm_bell_ringing",
    "Blender",
    "Cat",
    "Dishes",
    "Dog",
    "Electric_shaver_toothbrush",
    "Frying",
    "Running_water",
    "Speech",
    "Vacuum_cleaner",
];

/// The settings for `folder`, if it is in DESED's layout, with the sets that it lacks made empty.
pub(super) fn discover(folder: &Path) -> Option<Data> {
    let layout = Layout::find(folder, Features::default().sample_rate).ok()?;
    let has = |place| exists(&layout.source(place));
    let has_labels = |place| layout.source(place).labels.is_some_and(|table| table.exists());
    let unless_there = |place| (!has(place)).then(Vec::new);
    let public = Some(layout.source(&layout::PUBLIC_EVAL))
        .filter(|set| set.audio.exists() && has_labels(&layout::PUBLIC_EVAL));
    (has_labels(&layout::STRONG) || has_labels(&layout::WEAK)).then(|| Data {
        root: Some(folder.to_owned()),
        strong: unless_there(&layout::STRONG),
        weak: unless_there(&layout::WEAK),
        unlabeled: unless_there(&layout::UNLABELED),
        validation: unless_there(&layout::VALIDATION),
        test_share: if has(&layout::DEV_TEST) || public.is_some() { 0.0 } else { Data::USUAL_TEST_SHARE },
        tests: public.map(|set| ("public_eval".to_owned(), set)).into_iter().collect(),
        ..Data::default()
    })
}

/// The same sets, given by a `root` as far as their paths are those of DESED's layout. It looks at no file.
pub fn under_root(mut data: Data) -> Data {
    let dev_test = data.tests.get(DEV_TEST_NAME).and_then(|source| root_of(source, &layout::DEV_TEST));
    let Some(root) = dev_test else { return data };
    data.tests.remove(DEV_TEST_NAME);
    let is_usual = |source: &Source, place| root_of(source, place).as_ref() == Some(&root);
    let strong = data.strong.get_or_insert_default();
    data.audioset_strong = strong.pop_if(|source| is_usual(source, &layout::AUDIOSET_STRONG)).is_some();
    for (pool, place) in [
        (&mut data.strong, &layout::STRONG),
        (&mut data.weak, &layout::WEAK),
        (&mut data.unlabeled, &layout::UNLABELED),
        (&mut data.validation, &layout::VALIDATION),
    ] {
        let sources = pool.take().unwrap_or_default();
        *pool = (!matches!(&sources[..], [source] if is_usual(source, place))).then_some(sources);
    }
    Data { root: Some(root), ..data }
}

/// The root under which `source` is the set at `place`.
fn root_of(source: &Source, place: &Place) -> Option<PathBuf> {
    let above = |path: &Path, part: &str, tail: &str| {
        let path = path.to_str()?;
        let base = path.strip_suffix("_16k").unwrap_or(path).strip_suffix(&format!("/{part}/{tail}"))?;
        Some(PathBuf::from(base.strip_suffix("/dcase_synth").unwrap_or(base)))
    };
    let root = above(&source.audio, "audio", place.audio)?;
    let tables =
        source.labels.as_ref().zip(place.labels).map(|(table, usual)| above(table, "metadata", usual));
    tables.is_none_or(|tables| tables.as_ref() == Some(&root)).then_some(root)
}
