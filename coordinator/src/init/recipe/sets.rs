//! A recipe's paths.

use sedcoord_data::{audio_files, under_root};
use sedcoord_sweep::{Data, Source};

use super::Config;

/// The sets that the configuration names. If they `are_replaced`, none counts as lost.
pub(super) fn convert(config: &mut Config, are_replaced: bool) -> Data {
    // Since 2024 these clips have a share of the batch. Before, an option of the script pooled them.
    let trains_on_audioset =
        config.peek("training.batch_size").as_array().is_some_and(|shares| shares.len() > 3);
    let [synthetic, audioset, weak, unlabeled, validation, test, eval] =
        ["synth", "strong", "weak", "unlabeled", "synth_val", "test", "eval"]
            .map(|name| source(config, name));
    let mut data = Data {
        strong: Some(synthetic.into_iter().chain(audioset.filter(|_| trains_on_audioset)).collect()),
        weak: weak.map(|set| vec![set]),
        unlabeled: unlabeled.map(|set| vec![Source { labels: None, ..set }]),
        validation: validation.map(|set| vec![set]),
        tests: test.map(|set| ("dev_test".to_owned(), set)).into_iter().collect(),
        ..Data::default()
    };
    match eval.filter(|_| !are_replaced) {
        Some(set) if set.audio.exists() => drop(data.tests.insert("challenge_eval".into(), set)),
        Some(set) => config.lose("data.eval_folder", &format!("{} is not there", set.audio.display())),
        None => {}
    }
    let maestro = config.take_all("maestro");
    if !maestro.is_empty() {
        config.lose(&maestro.join(", "), "MAESTRO's soft labels and classes are not trained on");
    }
    under_root(data)
}

fn source(config: &mut Config, name: &str) -> Option<Source> {
    let [resampled, original, labels, durations] =
        ["folder", "folder_44k", "tsv", "dur"].map(|part| config.take_path(&format!("data.{name}_{part}")));
    // The recipe makes the resampled folder and the durations when it first runs, so they may not be there yet.
    let clips = |folder: &std::path::PathBuf| audio_files(folder).map_or(0, |files| files.len());
    let audio =
        original.into_iter().chain(resampled).max_by_key(|folder| (clips(folder), folder.exists()))?;
    Some(Source { audio, labels, durations: durations.filter(|table| table.exists()), ..Source::default() })
}
