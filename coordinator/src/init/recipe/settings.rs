//! A recipe's numbers and switches.

use sedcoord_data::DESED_CLASSES;
use serde_json::{Value, json};

use super::{Config, Draft};

/// The recipe's keys, and the settings that take their values as they are.
const SAME: [(&str, &str); 20] = [
    ("feats.sample_rate", "features.sample_rate"),
    ("feats.n_window", "features.n_fft"),
    ("feats.hop_length", "features.hop"),
    ("feats.n_mels", "features.n_mels"),
    ("feats.f_min", "features.f_min"),
    ("feats.f_max", "features.f_max"),
    ("data.audio_max_len", "features.clip_seconds"),
    ("net.nb_filters", "model.channels"),
    ("net.pooling", "model.pooling"),
    ("net.n_RNN_cell", "model.gru_hidden"),
    ("net.n_layers_RNN", "model.gru_layers"),
    ("net.dropout", "model.dropout"),
    ("training.n_epochs", "train.epochs"),
    ("training.n_epochs_warmup", "train.warmup_epochs"),
    ("opt.lr", "train.lr"),
    ("training.gradient_clip", "train.clip_norm"),
    ("training.ema_factor", "train.ema_decay"),
    ("training.const_max", "train.consistency_weight"),
    ("training.validation_interval", "train.validate_every"),
    ("training.mixup_prob", "augment.mixup_probability"),
];

/// Keys that change no result, or none by themselves.
const PLUMBING: [&str; 14] = [
    "training.batch_size_val",
    "training.num_workers",
    "training.backend",
    "training.deterministic",
    "training.enable_progress_bar",
    "scaler.savepath",
    "pretrained.e2e",
    "pretrained.url",
    "pretrained.extracted_embeddings_dir",
    "net.embedding_size",
    "net.dropstep_recurrent_len",
    "net.specaugm_t_l",
    "net.specaugm_f_l",
    "log_dir",
];

pub(super) fn convert(config: &mut Config, draft: &mut Draft) {
    PLUMBING.iter().for_each(|key| drop(config.take(key)));
    // These compare keys with others, which must not have been taken yet.
    built_in(config);
    decay(config, draft);
    for (key, setting) in SAME {
        if let Some(value) = config.take_as(key, |value| is_numbers(value).then(|| value.clone())) {
            draft.set(setting, value, key);
        }
    }
    training(config, draft);
    postprocess(config, draft);
    embedding(config, draft);
    draft.suggest(
        "metrics.drop_eventless_clips",
        true,
        "score as the recipe does, to compare with its figures",
    );
    draft.suggest("metrics.cut_at_duration", false, "likewise");
}

fn is_numbers(value: &Value) -> bool {
    value.as_array().map_or(value.is_number(), |items| items.iter().all(is_numbers))
}

/// Whether `value`, or each of its items, is `expected`.
fn is_all(value: &Value, expected: &Value) -> bool {
    value == expected
        || value.as_f64().is_some_and(|number| Some(number) == expected.as_f64())
        || value.as_array().is_some_and(|items| items.iter().all(|item| is_all(item, expected)))
}

/// Keys that sedcoord has only one value for.
fn built_in(config: &mut Config) {
    let pairs = config.peek("net.pooling").as_array().into_iter().flatten();
    let time_pooling: f64 = pairs.filter_map(|pair| pair[0].as_f64()).product();
    let fixed = [
        ("training.accumulate_batches", json!(1)),
        ("net.dropstep_recurrent", json!(0)),
        ("training.n_test_thresholds", json!(50)),
        ("training.self_sup_loss", json!("mse")),
        ("training.obj_metric_synth_type", json!("intersection")),
        ("scaler.statistic", json!("instance")),
        ("scaler.normtype", json!("minmax")),
        ("scaler.dims", json!([1, 2])),
        ("data.fs", config.peek("feats.sample_rate").clone()),
        ("data.net_subsample", json!(time_pooling as u64)),
        ("feats.n_filters", config.peek("feats.n_window").clone()),
        ("net.n_in_channel", json!(1)),
        ("net.attention", json!(true)),
        ("net.activation", json!("glu")),
        ("net.rnn_type", json!("BGRU")),
        ("net.kernel_size", json!(3)),
        ("net.padding", json!(1)),
        ("net.stride", json!(1)),
        ("net.dropout_recurrent", json!(0)),
        ("pretrained.freezed", json!(true)),
    ];
    for (key, only) in fixed {
        config.expect(key, |value| is_all(value, &only), &format!("sedcoord works as with {only}"));
    }
    for (key, setting) in
        [("net.specaugm_t_p", "time_mask_seconds"), ("net.specaugm_f_p", "frequency_mask_bands")]
    {
        config.expect(
            key,
            |share| is_all(share, &json!(0)),
            &format!("the nearest setting is `augment.{setting}`"),
        );
    }
    config.expect(
        "net.rnn_layers",
        |layers| layers == 2,
        "the recipe ignores this key too, and builds 2 layers",
    );
    config.expect("net.nclass", |count| count == DESED_CLASSES.len(), "the classes are those of the tables");
    let number = |key| config.peek(key).as_f64();
    let validations =
        number("training.n_epochs").unwrap_or(0.0) / number("training.validation_interval").unwrap_or(1.0);
    let never_fires = |patience: &Value| patience.as_f64().is_some_and(|patience| patience >= validations);
    config.expect(
        "training.early_stop_patience",
        never_fires,
        "a job runs all its epochs, and keeps the best",
    );
}

fn decay(config: &mut Config, draft: &mut Draft) {
    let first = config.take_as("training.epoch_decay", Value::as_u64);
    if let Some(first) = first.filter(|&first| Some(first) < config.peek("training.n_epochs").as_u64()) {
        draft.set("train.lr_decay", "cosine", "training.epoch_decay");
        config.lose(
            &format!("training.epoch_decay = {first}"),
            "the rate falls along half a cosine from the end of the warm-up",
        );
    }
}

fn training(config: &mut Config, draft: &mut Draft) {
    let batch = config.take_as("training.batch_size", |shares| {
        match serde_json::from_value::<Vec<u32>>(shares.clone()).ok()?[..] {
            [strong, weak, unlabeled] => Some([strong, weak, unlabeled]),
            [synthetic, audioset, weak, unlabeled] | [_, synthetic, audioset, weak, unlabeled] => {
                Some([synthetic.checked_add(audioset)?, weak, unlabeled])
            }
            _ => None,
        }
        .map(|batch| (batch, shares.clone()))
    });
    if let Some((batch, shares)) = batch {
        draft.set("train.batch", json!(batch), "training.batch_size");
        if json!(batch) != shares {
            let reason =
                format!("the batch is {batch:?}, with synthetic and AudioSet clips drawn from one pool");
            config.lose(&format!("training.batch_size = {shares}"), &reason);
        }
    }
    if let Some(seed) = config.take_as("training.seed", Value::as_u64) {
        draft.set("seeds", json!([seed]), "training.seed");
        if seed != 42 {
            config.lose(
                &format!("training.seed = {seed}"),
                "it seeds the job, but the weak clips are split as with 42",
            );
        }
    }
    if let Some(share) = config.take_as("training.weak_split", Value::as_f64) {
        draft.set(
            "data.weak_validation_share",
            ((1.0 - share) * 1e9).round() / 1e9,
            "1 - training.weak_split",
        );
    }
    let mixup = |kind: &Value| match kind.as_str() {
        Some("soft" | "hard") => Some(kind.clone()),
        _ => kind.is_null().then(|| json!("off")),
    };
    if let Some(kind) = config.take_as("training.mixup", mixup) {
        draft.set("augment.mixup", kind, "training.mixup");
    }
    if config.take("training.precision").is_some_and(|bits| bits == 32) {
        draft.suggest(
            "train.precision",
            "f32",
            "training.precision; the default is faster, in bfloat16 where the device has it",
        );
    }
}

fn postprocess(config: &mut Config, draft: &mut Draft) {
    if let Some(width) = config.take_as("training.median_window", Value::as_u64) {
        draft.set("postprocess.median", width, "training.median_window");
    }
    // DESED's classes come first, and MAESTRO's after them.
    let by_class = |widths: &Value| {
        let widths =
            widths.as_array().filter(|list| list.len() >= DESED_CLASSES.len() && is_numbers(widths))?;
        Some(Value::from_iter(DESED_CLASSES.into_iter().zip(widths.iter().cloned())))
    };
    if let Some(widths) = config.take_as("net.median_filter", by_class) {
        draft.set("postprocess.median", widths, "net.median_filter");
    }
    let only = |thresholds: &Value| thresholds[0].as_f64().filter(|_| thresholds[1].is_null());
    if let Some(threshold) = config.take_as("training.val_thresholds", only) {
        draft.set("postprocess.threshold", threshold, "training.val_thresholds");
    }
}

fn embedding(config: &mut Config, draft: &mut Draft) {
    let is_used = config.take("net.use_embeddings").is_some_and(|used| used == true);
    let [model, kind, aggregation] = ["pretrained.model", "net.embedding_type", "net.aggregation_type"]
        .map(|key| config.take_as(key, |name| name.as_str().map(str::to_lowercase)));
    let weights = config.take_path("pretrained.dest");
    if !is_used {
        return;
    }
    let model = model.unwrap_or_default();
    let fusion = aggregation.filter(|_| kind.as_deref() == Some("frame")).or(kind).unwrap_or("global".into());
    let extractor = match &*model {
        "ast" => json!({"weights": "hf://MIT/ast-finetuned-audioset-10-10-0.4593"}),
        "panns" => {
            json!({"weights": weights.map_or(json!("Cnn14_16k_mAP=0.438.pth"), |path| draft.written(&path))})
        }
        _ => {
            let reason =
                "no embedding is fused until you export that model as TorchScript and enable the lines below";
            config.lose(&format!("pretrained.model = {model:?}"), reason);
            draft.suggest("extractors.own", json!({"kind": "torchscript", "weights": "extractor.pt"}), "");
            draft.suggest("embedding.extractor", "own", "");
            return draft.suggest("embedding.fusion", fusion, "");
        }
    };
    draft.set(&format!("extractors.{model}"), extractor, "");
    draft.set("embedding.extractor", model, "pretrained.model");
    draft.set("embedding.fusion", fusion, "net.embedding_type and net.aggregation_type");
}
