//! `coord check` and `coord init`, as a user runs them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sedcoord_sweep::{Settings, Sweep};
use serde_json::{Value, json};

const TEST_TABLE: &str = "desed/metadata/validation/validation.tsv";
const STRONG: &str = "train/synthetic21_train/soundscapes";

/// A folder with a small data set in `desed`.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.coord(0, "synth desed --clip-seconds 1 --classes 2 --strong 10 --weak 10 --unlabeled 2 --validation 2 --test 4");
        home
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    /// Copies a generated clip, of which there are ten.
    fn record(&self, number: usize, path: &str) {
        self.write(path, fs::read(self.path(&format!("desed/audio/{STRONG}/{number}.wav"))).unwrap());
    }

    /// Standard output and then standard error, given the exit status.
    #[track_caller]
    fn coord(&self, status: i32, arguments: &str) -> [String; 2] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_coord"));
        let output = command.current_dir(self.0.path()).args(arguments.split(' ')).output().unwrap();
        let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{}{}", texts[0], texts[1]);
        texts
    }

    #[track_caller]
    fn json(&self, status: i32, arguments: &str) -> Value {
        serde_json::from_str(&self.coord(status, &format!("{arguments} --json"))[0]).unwrap()
    }

    /// Each set's clips, for the file that `coord init` writes.
    #[track_caller]
    fn init(&self, folder: &str) -> Value {
        self.coord(0, &format!("init {folder}"));
        let sets = self.json(0, "check sweep.toml")["data"][0]["sets"].take();
        sets.as_array()
            .unwrap()
            .iter()
            .map(|set| (set["name"].as_str().unwrap(), set["clips"].clone()))
            .collect()
    }

    fn settings(&self) -> Settings {
        Sweep::load(&self.path("sweep.toml")).unwrap().trials()[0].settings.clone()
    }
}

#[test]
fn a_check_lists_every_fault_with_its_place() {
    let home = Home::new();
    home.write(
        "sweep.toml",
        "name = 'a'\ndata.root = 'desed'\nvariants = [{ name = 'b' }, { name = 'c', data.weak = [] }]",
    );
    assert!(home.coord(0, "check sweep.toml")[0].ends_with("No errors, 0 warnings: the sweep can run.\n"));
    home.write("desed/audio/train/weak/1.wav", "");
    home.write(TEST_TABLE, fs::read_to_string(home.path(TEST_TABLE)).unwrap() + "0.wav\t2\t1\tHorn\n");
    let [text, _] = home.coord(2, "check sweep.toml");
    assert!(
        text.contains(&format!("\nError: {TEST_TABLE}:6: the onset 2"))
            && text.contains("\nError: desed/audio/train/weak/1.wav: "),
        "{text}"
    );
    let outcome = home.json(2, "check sweep.toml --decode");
    assert_eq!(
        (&outcome["ok"], outcome["errors"].as_array().unwrap().len(), &outcome["errors"][0]["line"]),
        (&json!(false), 2, &json!(6))
    );
    assert_eq!(
        (&outcome["data"][1]["variants"], &outcome["data"][1]["sets"][0]["events"]),
        (&json!(["c"]), &json!({"Hiss": 5, "Horn": 5}))
    );
    home.write("sweep.toml", "name = 'a'\ndata.rot = 'desed'");
    assert_eq!(home.json(2, "check sweep.toml")["errors"][0]["line"], 2);
}

#[test]
fn init_fits_a_copy_of_desed_with_holes_and_never_overwrites() {
    let home = Home::new();
    fs::remove_file(home.path("desed/audio/validation/validation/3.wav")).unwrap();
    fs::remove_dir_all(home.path("desed/audio/train/unlabel_in_domain")).unwrap();
    assert_eq!(
        home.init("desed"),
        json!({"strong": 10, "weak": 9, "weak_validation": 1, "validation": 2, "dev_test": 3})
    );
    assert_eq!((home.settings().features.clip_seconds, home.settings().train.batch), (1.0, [12, 12, 0]));

    let written = fs::read_to_string(home.path("sweep.toml")).unwrap();
    assert!(home.coord(2, "init desed")[1].contains("exists already"));
    assert_eq!(fs::read_to_string(home.path("sweep.toml")).unwrap(), written);
    for suggestion in written.lines().filter(|line| line.starts_with("# ") && line.contains(" = ")) {
        Sweep::parse(&written.replace(suggestion, &suggestion[2..]), &home.path("sweep.toml"))
            .expect(suggestion);
    }
}

#[test]
fn init_finds_annotations_beside_their_recordings() {
    let home = Home::new();
    for number in 0..10 {
        let name = format!("my\"birds/site {}/dawn {number}", number % 3);
        home.record(number, &format!("{name}.wav"));
        home.write(&format!("{name}.txt"), "0.1\t0.5\tOwl, \"tawny\"\n");
    }
    home.write("my\"birds/notes.txt", "Recorded in June.");
    home.write("my\"birds/detections.tsv", "filename,onset,offset,event_label\nsite 0/dawn 0.wav,0,1,Frog");
    assert_eq!(home.init("my\"birds"), json!({"strong": 6, "validation": 2, "held_out": 2}));
    assert!(home.coord(2, "init desed/audio --out other.toml")[1].contains("found no training labels"));
    assert!(!home.path("other.toml").exists());
}

#[test]
fn init_tells_sets_apart_by_their_paths() {
    let home = Home::new();
    for (number, path) in
        ["train/0", "train/1", "train/2", "val/0", "test/0", "test/1", "tagged/t", "unlabelled/x/u"]
            .iter()
            .enumerate()
    {
        home.record(number, &format!("own/audio/{path}.wav"));
    }
    home.write("own/labels/train.csv", "file,start,end,label\n0.wav,0,1,Owl\n1.wav,0,1,Owl\n2.wav,,,");
    home.write("own/labels/tags.csv", "filename,event_labels\nt.wav,Owl");
    home.write("own/labels/val/0.txt", "0\t1\tOwl");
    for clip in [0, 1] {
        home.write(
            &format!("own/labels/test/{clip}.Table.1.selections.txt"),
            "Begin Time (s)\tEnd Time (s)\tSpecies\n0\t1\tOwl",
        );
    }
    assert_eq!(home.init("own"), json!({"strong": 3, "weak": 1, "unlabeled": 1, "validation": 1, "test": 2}));
    assert_eq!(home.settings().data.tests["test"].audio, home.path("own/audio/test"));
}

/// With the keys of the recipe's files, but not their values.
fn recipe(more: &str) -> String {
    let set = |name: &str, place: &str| {
        format!(
            "  {name}_folder: ../desed/audio/{place}_16k/\n  {name}_folder_44k: ../desed/audio/{place}/\n  {name}_tsv: \"../desed/metadata/{place}.tsv\"\n"
        )
    };
    let sets = [
        set("synth", STRONG),
        set("strong", "train/strong_label_real").replace("strong_label_real.tsv", "audioset_strong.tsv"),
        set("weak", "train/weak"),
        set("unlabeled", "train/unlabel_in_domain"),
        set("synth_val", "validation/synthetic21_validation/soundscapes"),
        set("test", "validation/validation"),
    ];
    format!(
        "data:\n{}  audio_max_len: 1\n  fs: 8000\nopt: {{lr: 3e-3}}\nfeats: {{sample_rate: 8000, n_window: 512, n_mels: 8}}\n\
         training:\n  precision: 32\n  precision: 32\n  backend:\n  mixup:\n  weak_split: 0.8\n  seed: 42\n  n_epochs: 9\n{more}",
        sets.concat()
    )
}

#[test]
fn a_recipes_configuration_is_carried_over_or_named() {
    let home = Home::new();
    let more = "  batch_size: [2, 3, 4]\n  self_sup_loss: bce\n  median_window: 5\n\
        net: {attention: True, nb_filters: [4, 8], pooling: [[2, 2], [1, 4]], kernel_size: [3, 5], stride: [1, 1], own_idea: 1}";
    home.write("recipe/confs/default.yaml", recipe(more));
    let lost = home.json(0, "init --from-recipe recipe/confs/default.yaml")["not_carried_over"].take();
    let keys = lost.as_array().unwrap().iter().map(|line| line.as_str().unwrap().split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(keys), ["training.self_sup_loss", "net.kernel_size", "net.own_idea"]);
    home.coord(0, "check sweep.toml");

    home.write(
        "expected.toml",
        "name = 'a'
        data = { root = 'desed', weak_validation_share = 0.2 }
        features = { sample_rate = 8000, n_fft = 512, n_mels = 8, clip_seconds = 1 }
        model = { channels = [4, 8], pooling = [[2, 2], [1, 4]] }
        train = { epochs = 9, lr = 0.003, batch = [2, 3, 4] }
        augment.mixup = 'off'
        postprocess.median = 5",
    );
    assert_eq!(home.settings(), Sweep::load(&home.path("expected.toml")).unwrap().trials()[0].settings);
}

#[test]
fn later_recipes_bring_embeddings_audioset_and_widths_by_class() {
    let home = Home::new();
    let more = "  batch_size: [9, 1, 2, 3, 4]\n  maestro_split: 0.5\npretrained: {model: MODEL}\n\
        net: {use_embeddings: True, embedding_type: frame, aggregation_type: pool1d, median_filter: [1, 3, 5, 7, 9, 1, 3, 5, 7, 9, 1]}";
    home.write("recipe/ast.yaml", recipe(&more.replace("MODEL", "ast")));
    home.coord(0, "init --from-recipe recipe/ast.yaml");
    let settings = json!(home.settings());
    assert_eq!(
        (&settings["train"]["batch"], &settings["data"]["audioset_strong"]),
        (&json!([3, 3, 4]), &json!(true))
    );
    assert_eq!(
        (&settings["embedding"]["fusion"], &settings["postprocess"]["median"]["Dog"]),
        (&json!("pool1d"), &json!(9))
    );

    home.write("recipe/beats.yaml", recipe(&more.replace("MODEL", "beats")));
    let [lost, _] = home.coord(0, "init --from-recipe recipe/beats.yaml --out beats.toml");
    assert!(
        lost.contains("training.maestro_split: MAESTRO") && lost.contains("pretrained.model = \"beats\""),
        "{lost}"
    );
    home.write("recipe/bad.yaml", "training:\n  seed: [1");
    assert!(home.coord(2, "init --from-recipe recipe/bad.yaml --out bad.toml")[1].contains("line 2"));
}
