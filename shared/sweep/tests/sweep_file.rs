//! What a sweep file means, and what is said about one that is wrong.

use std::path::Path;

use sedcoord_sweep::{Error, ExtractorKind, Mixup, Network, SelectMetric, Settings, Sweep, TaskKind};
use serde_json::json;

/// `rest` starts on line 3.
fn parse(rest: &str) -> Result<Sweep, Error> {
    Sweep::parse(&format!("name = 'sweep'\ndata.root = 'desed'\n{rest}"), Path::new("/lab/sweep.toml"))
}

/// As a coordinator stores it, without the file's text.
fn stored(rest: &str) -> Sweep {
    parse(rest).unwrap().succeeding(None)
}

#[track_caller]
fn assert_refused(rest: &str, line: usize, words: &str) {
    let error = parse(rest).unwrap_err().to_string();
    assert!(
        error.starts_with(&format!("/lab/sweep.toml:{line}: ")) && error.contains(words),
        "{rest}\n{error}"
    );
}

#[test]
fn a_name_and_a_root_give_the_recipe() {
    let sweep = parse("").unwrap();
    let mut recipe = Settings::default();
    recipe.data.root = Some("/lab/desed".into());
    assert_eq!(sweep.seeds, [42]);
    let [trial] = sweep.trials() else { panic!("one trial is expected") };
    assert_eq!((&*trial.variant, trial.number, &trial.settings), ("default", 1, &recipe));
}

#[test]
fn variants_override_settings_and_shape_the_grid() {
    let sweep = parse(
        r#"
        train = { epochs = 5, select.network = "teacher" }
        space = { "model.dropout" = [0.1, 0.2], train.lr = [1e-3, 1] }
        [[variants]]
        name = "as written"
        search = false
        [[variants]]
        name = "fixed"
        "train.lr" = 0.5
        train.select.metric = "psds2"
        [[variants]]
        name = "own"
        augment.mixup = "off"
        space = { "model.dropout" = [0.0], "model.channels" = [[4], [4, 8]] }
        "#,
    )
    .unwrap();
    let row = |trial: &sedcoord_sweep::Trial| {
        let Settings { model, train, .. } = &trial.settings;
        format!("{} {}: {} {} {}", trial.variant, trial.number, model.dropout, train.lr, model.channels.len())
    };
    let expected = [
        "as written 1: 0.5 0.001 7",
        "fixed 1: 0.1 0.5 7",
        "fixed 2: 0.2 0.5 7",
        "own 1: 0 0.001 1",
        "own 2: 0 0.001 2",
        "own 3: 0 1 1",
        "own 4: 0 1 2",
    ];
    assert_eq!(sweep.trials().iter().map(row).collect::<Vec<_>>(), expected);
    let (fixed, own) = (&sweep.trials()[2], &sweep.trials()[6]);
    assert_eq!(json!(fixed.params), json!({"model.dropout": 0.2}));
    let train = &fixed.settings.train;
    assert_eq!(
        (train.epochs, train.select.network, train.select.metric),
        (5, Network::Teacher, SelectMetric::Psds2)
    );
    assert_eq!((fixed.settings.augment.mixup, own.settings.augment.mixup), (Mixup::Soft, Mixup::Off));
}

#[test]
fn sets_are_one_table_or_a_list_and_survive_json() {
    let sweep = parse(
        r#"
        data.weak = { audio = "./w", labels = "/tables/w.tsv" }
        data.strong = [{ audio = "a", labels = "a.tsv" }, { audio = "../b", labels = "b.tsv" }]
        data.tests.eval.audio = "~/eval"
        postprocess.median = { Dog = 3 }
        "#,
    )
    .unwrap();
    let Settings { data, postprocess, .. } = &sweep.trials()[0].settings;
    assert_eq!(json!(data.weak)[0]["audio"], "/lab/w");
    assert_eq!(json!(data.weak)[0]["labels"], "/tables/w.tsv");
    assert_eq!(data.strong.as_ref().unwrap()[1].audio, Path::new("/lab/../b"));
    assert_eq!(data.tests["eval"].audio, std::env::home_dir().unwrap().join("eval"));
    assert_eq!(postprocess.median.widths(&["Cat".into(), "Dog".into()]), [7, 3]);
    assert_eq!(serde_json::from_str::<Sweep>(&json!(sweep).to_string()).unwrap(), sweep);
}

#[test]
fn an_unknown_key_gives_its_line_and_the_nearest_known_one() {
    let cases = [
        ("seed = 1", 3, "seeds"),
        ("epochs = 1", 3, "train.epochs"),
        ("[train]\nepoch = 1", 4, "train.epochs"),
        ("[train]\ndropout = 0.1", 4, "model.dropout"),
        ("train.batch_size = 1", 3, "train.batch"),
        ("train.warmup = 1", 3, "train.warmup_epochs"),
        ("train.n_epochs = 1", 3, "train.epochs"),
        ("train_epochs = 1", 3, "train.epochs"),
        ("features.hop_length = 1", 3, "features.hop"),
        ("features.nfft = 1", 3, "features.n_fft"),
        ("[augmentation]", 3, "augment"),
        ("[Model]\ndropout = 0.1", 3, "model"),
        ("[[variants]]\nname = 'a'\nmodel.gru_hiden = 1", 5, "model.gru_hidden"),
        ("[[variants]]\nname = 'a'\nserch = false", 5, "search"),
        ("[[variants]]\nname = 'a'\n\nspace = { 'train.LR' = [1] }", 6, "train.lr"),
        ("[space]\n'model.droput' = [0.1]", 4, "model.dropout"),
        ("[[data.weak]]\naudio = 'a'\nlabel = 'b'", 5, "data.weak.labels"),
        ("[data.tests.eval]\naudo = 'a'", 4, "data.tests.eval.audio"),
    ];
    for (rest, line, nearest) in cases {
        assert_refused(rest, line, &format!("the nearest known key is `{nearest}`"));
    }
}

#[test]
fn a_wrong_value_gives_its_line_and_key() {
    assert_refused("[train]\nepochs = 'ten'", 4, "`train.epochs`: invalid type");
    assert_refused("[train]\nepochs = -1", 4, "expected a whole number");
    assert_refused("[train]\nlr = nan", 4, "`train.lr` must be a finite number");
    assert_refused("[train]\nbatch = [1, 2, 3, 4]", 4, "three shares");
    assert_refused("[train]\nbatch = [0, 0, 3]", 4, "needs strong or weak rows");
    assert_refused("[train]\nprecision = 'fp32'", 4, "`auto` or `f32`");
    assert_refused("[train]\nselect = 'psds1'", 4, "must be a table, with keys from: metric, network");
    assert_refused("[model]\nchannels = [8]\npooling = [[2, 2]]", 5, "leaves 64");
    assert_refused("[model]\nchannels = [8]\npooling = [[2, 128, 2]]", 5, "`model.pooling`");
    assert_refused(
        "[features]\nsample_rate = 8000\nf_max = 8000",
        5,
        "`features.f_max` must be above 0 and at most 4000",
    );
    assert_refused("[space]\n'model.dropout' = [\n0.1,\n1.5]", 6, "`model.dropout` must be from");
    assert_refused("[[variants]]\nname = 'a'\nmodel.gru_hidden = 0", 5, "(variant `a`)");
    assert_refused("[data.tests.eval]\nlabels = 'a'", 3, "missing field `audio`");
    assert_refused("[data.tests.'../up']\naudio = 'a'", 3, "cannot use the name");
    assert_refused("[data.weak]\naudio = 'a'", 3, "needs `labels`");
    assert_refused("seeds = [1, 1]", 3, "each only once");
    assert_refused("\n[train", 4, "");
}

#[test]
fn contradictions_and_repeats_are_refused() {
    assert_refused("[[variants]]\nname = 'a'\n[[variants]]\nname = 'a'", 5, "already a variant");
    assert_refused("[[variants]]\nname = 'a'\ntrain.lr = 1\nspace.'train.lr' = [2]", 6, "also fixes it");
    assert_refused("[[variants]]\nname = 'a'\nsearch = false\nspace.'train.lr' = [2]", 6, "`search = false`");
    assert_refused("[space]\n'train.lr' = [1,\n1.0]", 5, "the same settings");
    assert_refused("[space]\n'train.lr' = [1]\ntrain.lr = [2]", 5, "twice");
    assert_refused("[space]\n'train.lr' = 0.1", 4, "list of the values");
    assert_refused("[variants]\nname = 'a'", 3, "[[variants]]");
    assert_refused("[[variants]]\nname = 'a'\nmeter.seconds = 5", 5, "only for the whole sweep");
    assert_refused("[space]\n'meter.seconds' = [5, 9]", 4, "only for the whole sweep");
}

#[test]
fn a_figure_out_of_its_range_is_refused() {
    assert_refused("energy.grams_co2_per_kwh = 0.4", 3, "is in grams");
    assert_refused("energy = 400", 3, "energy");
    assert_refused("train.devices = 0", 3, "from 1 to 256");
    assert_refused("train.devices = 49", 3, "only 48 rows");
}

#[test]
fn the_batch_leaves_out_absent_sets_unless_it_is_written() {
    let strong = "name = 'a'\ndata.strong = { audio = 'a', labels = 'a' }";
    let own = |rest: &str| Sweep::parse(&format!("{strong}\n{rest}"), Path::new("sweep.toml"));
    let batch = |sweep: Result<Sweep, Error>| sweep.unwrap().trials()[0].settings.train.batch;
    assert_eq!(batch(own("")), [12, 0, 0]);
    assert_eq!(batch(own("data.unlabeled.audio = 'u'")), [12, 0, 24]);
    assert_eq!(batch(parse("data.unlabeled = []")), [12, 12, 0]);
    assert!(own("train.batch = [4, 4, 0]").unwrap_err().message.starts_with("`data.weak` is missing"));
    assert_refused("data.strong = []\ndata.validation = []", 4, "no strong clips to hold out");
}

#[test]
fn a_choice_may_be_in_any_letter_case_but_a_name_keeps_its_own() {
    let lower = "data.missing = 'skip'\ndata.classes = ['SKIP']\nextractors.a = { kind = 'panns', weights = 'AST' }
        space.'augment.mixup' = ['hard']\nspace.train.precision = ['f32']\nsearch = { method = 'random', trials = 1 }
        variants = [{ name = 'Off', embedding = { extractor = 'a', fusion = 'pool1d' }, 'requires.kind' = 'cpu' }]";
    let words = ["'skip'", "'panns'", "'hard'", "'f32'", "'random'", "'pool1d'", "'cpu'"];
    let upper = words.iter().fold(lower.to_owned(), |text, word| text.replace(word, &word.to_uppercase()));
    let sweep = stored(&upper);
    assert_eq!(sweep, stored(lower));
    let trial = &sweep.trials()[0];
    assert_eq!((&*trial.variant, json!(trial.settings.data.classes)), ("Off", json!(["SKIP"])));
}

#[test]
fn the_mel_bands_reach_half_the_sample_rate() {
    let sweep = parse("space.'features.sample_rate' = [8000, 48000]").unwrap();
    assert_eq!(Vec::from_iter(sweep.trials().iter().map(|trial| trial.settings.features.f_max)), [4e3, 24e3]);
}

#[test]
fn classes_and_merges_must_not_contradict_each_other() {
    assert_refused("data.classes = ['Dog', 'dog']", 3, "twice");
    assert_refused("data.classes = []", 3, "at least one");
    assert_refused("data.merge = { A = ['x'], B = ['X'] }", 3, "in both");
    assert_refused("data.merge = { A = ['B'], B = ['x'] }", 3, "in both");
    assert_refused("data.classes = ['Dog']\ndata.merge.Animal = ['Dog']", 3, "part of \"Animal\"");
    assert!(parse("data.classes = ['Dog']\ndata.merge.Dog = ['dog', 'Puppy']").is_ok());
}

#[test]
fn oversized_input_is_refused_before_it_is_expanded() {
    let values = format!("{:?}", Vec::from_iter(1..1000));
    let grid =
        ["train.epochs", "train.lr", "model.gru_hidden"].map(|key| format!("space.'{key}' = {values}\n"));
    assert!(parse(&grid.concat()).unwrap_err().message.contains("a sweep may have 5000 trials"));
    assert!(parse(&format!("seeds = {}", "[".repeat(100_000))).is_err());
    assert!(parse(&format!("space.'{}' = [1]", "a.".repeat(100_000))).is_err());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "#".repeat(2 << 20)).unwrap();
    assert!(Sweep::load(file.path()).unwrap_err().message.contains("1 MiB"));
}

#[test]
fn an_accent_stored_apart_makes_the_same_name() {
    let names = |name| {
        format!(
            "data.tests.'{name}'.audio = 'a'\npostprocess.median.'{name}' = 3\n[[variants]]\nname = '{name}'"
        )
    };
    assert_eq!(stored(&names("cafe\u{301}")), stored(&names("caf\u{e9}")));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}name = 'sweep'\r\ndata.root = 'desed'\r\n";
    assert_eq!(Sweep::parse(text, Path::new("/lab/sweep.toml")).unwrap().succeeding(None), stored(""));
}

#[test]
fn a_trial_keeps_the_extractor_that_it_uses_and_its_tap_can_be_searched() {
    let sweep = parse(
        r#"
        extractors.AST.weights = "hf://owner/name"
        extractors.cnn = { kind = "panns", weights = "cnn14.pth" }
        [[variants]]
        name = "plain"
        [[variants]]
        name = "layers"
        embedding = { extractor = "AST", fusion = "pool1d" }
        space = { "embedding.layer" = [6, 12] }
        [[variants]]
        name = "logits"
        embedding = { extractor = "cnn", fusion = "global", vector = "logits" }
        "#,
    );
    let settings = Vec::from_iter(sweep.as_ref().unwrap().trials().iter().map(|trial| &trial.settings));
    assert!(settings[0].extractors.is_empty() && settings[0].is_baseline());
    let found = |trial: usize| {
        let (embedding, extractor) = settings[trial].embedded().unwrap();
        assert!(settings[trial].extractors.len() == 1 && !settings[trial].is_baseline());
        (extractor.kind, extractor.weights.to_str().unwrap(), embedding.layer)
    };
    assert_eq!(found(1), (ExtractorKind::Ast, "hf://owner/name", Some(6)));
    assert_eq!(found(3), (ExtractorKind::Panns, "/lab/cnn14.pth", None));
    assert_ne!(settings[1].reads(TaskKind::Train), settings[2].reads(TaskKind::Train));
}

#[test]
fn only_inspection_reads_an_extractors_path() {
    let [first, second] = ["a", "b"].map(|name| {
        let extractor = format!("extractors.{name} = {{ kind = 'ast', weights = '{name}.pth' }}");
        let embedding = format!("embedding = {{ extractor = '{name}', fusion = 'frame' }}");
        parse(&format!("{extractor}\n{embedding}")).unwrap().trials()[0].settings.clone()
    });
    let kinds = [TaskKind::Inspect, TaskKind::Train, TaskKind::Evaluate, TaskKind::Meter];
    assert_eq!(kinds.map(|kind| first.reads(kind) == second.reads(kind)), [false, true, true, true]);
}

#[test]
fn an_embedding_that_cannot_be_made_is_refused() {
    assert_refused("[extractors.beats]\nweights = 'a'", 3, "`extractors.beats` needs a `kind`");
    assert_refused("[extractors.ast]\nweight = 'a'", 4, "unknown key `extractors.ast.weight`");
    assert_refused("[extractors.ast]\nweights = 'a'\nsample_rate = 32000", 5, "works at 16000 Hz");
    for (fields, words) in [
        ("extractor = 'panns', fusion = 'frame'", r#"tables under `extractors` are ["ast"]"#),
        ("extractor = 'ast'", "missing field `fusion`"),
        ("extractor = 'ast', fusion = 'pool'", "`pool1d`"),
        ("extractor = 'ast', fusion = 'frame', layer = 13", "layers 1 to 12"),
        ("extractor = 'ast', fusion = 'frame', vector = 'logits'", "needs `fusion = \"global\"`"),
    ] {
        assert_refused(&format!("extractors.ast.weights = 'a'\nembedding = {{ {fields} }}"), 4, words);
    }
}

#[test]
fn the_papers_sweep_has_six_systems_and_the_recipes_oddities() {
    let sweep =
        Sweep::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/paper.toml").as_ref()).unwrap();
    let embedded = sweep.trials().iter().filter(|trial| trial.settings.embedded().is_some());
    assert_eq!((sweep.trials().len(), embedded.count()), (6, 4));
    for Settings { metrics, data, .. } in sweep.trials().iter().map(|trial| &trial.settings) {
        assert!(metrics.drop_eventless_clips && !metrics.cut_at_duration && !data.exclude_audioset_overlap);
    }
}

#[test]
fn the_warm_up_is_a_quarter_of_each_trials_epochs_and_a_longer_one_is_warned_of() {
    let sweep = parse("space.'train.epochs' = [2, 10, 200]").unwrap();
    let settings = || sweep.trials().iter().map(|trial| &trial.settings);
    assert_eq!(Vec::from_iter(settings().map(|settings| settings.train.warmup_epochs)), [0, 2, 50]);
    assert!(settings().all(|settings| settings.warnings().is_empty()));
    let long = parse("train = { epochs = 10, warmup_epochs = 11 }").unwrap();
    assert!(long.trials()[0].settings.warnings()[0].contains("outlasts the training"));
}

#[test]
fn a_sweep_keeps_its_defaults_for_as_long_as_it_keeps_a_trial() {
    // This is how the first release stored `train.epochs = 8`, once migrated.
    let mut first = json!(stored("train = { epochs = 8, warmup_epochs = 50 }\ndata.split_by = 'classes'"));
    first.as_object_mut().unwrap().remove("defaults");
    let first: Sweep = serde_json::from_value(first).unwrap();
    let warm_ups = |rest: &str| {
        let sweep = parse(rest).unwrap().succeeding(Some(&first));
        Vec::from_iter(sweep.trials().iter().map(|trial| trial.settings.train.warmup_epochs))
    };
    assert_eq!(warm_ups("train.epochs = 8\nseeds = [1, 2]\ndata.tests.new.audio = 'new'"), [50]);
    assert_eq!(warm_ups("train.epochs = 8\nspace.'model.dropout' = [0.1, 0.5]"), [50, 50]);
    assert_eq!(warm_ups("train.epochs = 8\nspace.'model.dropout' = [0.1, 0.2]"), [2, 2]);
    let changed = |rest| parse(rest).unwrap().succeeding(Some(&first)).changed_defaults(&first).len();
    assert_eq!(["train.epochs = 8", "train.epochs = 9"].map(changed), [0, 2]);
    assert_eq!(warm_ups("train.epochs = 8\ndata.classes = ['Dog']"), [2]);
    assert_eq!(warm_ups("train = { epochs = 8, warmup_epochs = 3 }"), [3]);
}

#[test]
fn mel_bands_that_no_bin_reaches_are_warned_of_with_a_size_that_mends_it() {
    let warnings = |rest| parse(rest).unwrap().trials()[0].settings.warnings();
    let warning = &warnings("features.n_fft = 256")[0];
    assert!(
        warning.contains("of the 128 mel bands") && warning.contains("`features.n_fft` to 1024"),
        "{warning}"
    );
    assert_eq!([warnings("features.n_fft = 512").len(), warnings("features.n_fft = 1024").len()], [1, 0]);
}

#[test]
fn an_unknown_key_that_is_like_no_other_gives_the_keys_of_its_table() {
    for (rest, line, words) in [
        ("[train]\noptimizer = 'sgd'", 4, "the keys of `train` are epochs, warmup_epochs, "),
        ("train.learning_rate = 0.1", 3, " batch, lr, "),
        ("model.kernel = 3", 3, "the keys of `model` are channels, "),
        ("features.foo = 3", 3, "the keys of `features` are sample_rate, "),
        ("data.tests.eval = { audio = 'a', notes = 'b' }", 3, "the keys of `data.tests.eval` are audio, "),
        ("description = 'mine'", 3, "the keys here are name, seeds, "),
    ] {
        assert_refused(rest, line, words);
    }
}
