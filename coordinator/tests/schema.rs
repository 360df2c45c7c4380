//! `coord schema`, read by a real validator.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use sedcoord_sweep::Sweep;
use serde_json::Value;

const HEAD: &str = "name = 'a'\ndata.root = 'desed'\n";

const VALID: [&str; 4] = [
    "data.weak = []\ndata.strong = [{ audio = 'a', labels = 'b', label_column = 'c' }]\ndata.validation = { audio = 'v', labels = 'w' }
    data.tests.coast.audio = 'c'\ndata.merge.Owl = ['a', 'b']\npostprocess.median = { Owl = 3 }\nenergy.grams_co2_per_kwh = 50",
    "search = { method = 'tpe', trials = 3, early_stopping = 'asha' }\nscheduling.priority = -1\n[space]
    'train.lr' = { log_uniform = [1e-4, 1e-2] }\nmodel.gru_hidden = { uniform = [8, 64], step = 8 }
    'train.select.metric' = ['psds1']\n'postprocess.median.Owl' = [3, 5]\nmodel.channels = [[8, 8], [16]]",
    "extractors.ast.weights = 'w'\nembedding.extractor = 'ast'\nspace.embedding = [{ fusion = 'frame' }, { fusion = 'global' }]",
    "[[variants]]\nname = 'b'\nsearch = false\n'model.dropout' = 0\nstart.weights = 'w'\nrequires.kind = 'cuda'
    [[variants]]\nname = 'c'\nspace = { 'train.batch' = [[1, 0, 0]] }",
];

const INVALID: [&str; 11] = [
    "epochs = 3",
    "train.epoch = 3",
    "train.epochs = 'many'",
    "train.batch = [1, 2]",
    "seeds = [1, 1]",
    "data.missing = 'ignore'",
    "data.weak = [{ audio = 'a', label = 'b' }]",
    "space.'train.lr' = 0.1",
    "space.'model.droput' = [0.1]",
    "space.'augment.mixup' = { uniform = [0, 1] }",
    "variants = [{ name = 'b', model.gru_hidden = 0.5 }]",
];

#[test]
fn the_schema_and_the_reader_agree_on_the_examples_and_on_mistakes() {
    let folder = tempfile::tempdir().unwrap();
    let schema = Command::new(env!("CARGO_BIN_EXE_coord")).arg("schema").output().unwrap().stdout;
    fs::write(folder.path().join("schema.json"), schema).unwrap();
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples")).unwrap();
    let examples =
        examples.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("toml".as_ref()));
    let written = INVALID.iter().chain(&VALID).map(|lines| format!("{HEAD}{lines}"));
    let texts = Vec::from_iter(written.chain(examples.map(|path| fs::read_to_string(path).unwrap())));
    assert!(texts.len() > INVALID.len() + VALID.len());

    let mut validator = Command::new("check-jsonschema");
    validator.current_dir(&folder).args(["--schemafile", "schema.json", "--output-format", "json"]);
    for (number, text) in texts.iter().enumerate() {
        fs::write(folder.path().join(format!("{number}.toml")), text).unwrap();
        validator.arg(format!("{number}.toml"));
    }
    let output = validator.output().expect("scripts/with-services provides check-jsonschema");
    let verdict: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(verdict["parse_errors"], Value::Array(Vec::new()));
    let refused = BTreeSet::from_iter(
        verdict["errors"].as_array().unwrap().iter().flat_map(|error| error["filename"].as_str()),
    );
    for (number, text) in texts.iter().enumerate() {
        let is_refused =
            [refused.contains(&*format!("{number}.toml")), Sweep::parse(text, Path::new("a.toml")).is_err()];
        assert_eq!(is_refused, [number < INVALID.len(); 2], "{text}");
    }
}
