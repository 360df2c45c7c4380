//! Sweeps with frozen embeddings, their cache, and their models on new audio.

use std::fs;

use sedcoord_tests::{Home, Tensors, ended_with, json, number, succeeded};
use serde_json::Value;
use tch::kind::FLOAT_CPU;
use tch::{CModule, Tensor};

/// Features with one band below 20 Hz, which leave the embedding as all that there is to learn from.
const FUSIONS: &str = r#"epochs = 3
[extractors.spectra]
kind = "torchscript"
weights = "spectra.pt"
sample_rate = 8000
[[variants]]
name = "deaf"
features = { n_mels = 1, f_max = 20 }
[[variants]]
name = "timed"
features = { n_mels = 1, f_max = 20 }
embedding.extractor = "spectra"
space = { "embedding.fusion" = ["pool1d", "interpolate"] }
[[variants]]
name = "summed"
embedding.extractor = "spectra"
train = { epochs = 1, steps_per_epoch = 2 }
space = { "embedding.fusion" = ["global", "frame"] }
"#;

const TEST_AUDIO: &str = "sounds/audio/validation/validation";

/// A TorchScript extractor whose embeddings are short-time spectra.
fn save_spectra(home: &Home, name: &str, gain: f64) {
    let mut forward = |inputs: &[Tensor]| {
        vec![(inputs[0].unfold(1, 128, 128).fft_rfft(None, -1, "backward").abs() * gain).log1p()]
    };
    let module =
        CModule::create_by_tracing("Spectra", "forward", &[Tensor::ones([2, 8000], FLOAT_CPU)], &mut forward);
    module.unwrap().save(home.path(name)).unwrap();
}

fn run(home: &Home, arguments: &str) -> Value {
    json(&succeeded(home.coord(&format!("run {arguments} --json"))))
}

fn cache(home: &Home, arguments: &str) -> Vec<Value> {
    let output = home.command("coord-worker", &format!("cache {arguments} --json")).output().unwrap();
    json(&succeeded(output))["collections"].as_array().unwrap().clone()
}

/// The values of a table of frame scores, row by row and without the times.
fn read_scores(home: &Home, path: &str) -> Vec<f32> {
    let table = fs::read_to_string(home.path(path)).unwrap();
    table
        .lines()
        .skip(1)
        .flat_map(|line| line.split('\t').skip(2))
        .map(|score| score.parse().unwrap())
        .collect()
}

/// `coord predict`, which caches nothing, must find what the job found from the cache.
fn assert_predicts_as_evaluated(home: &Home, job: &Value, options: &str) {
    let model = job["model"].as_str().unwrap();
    let table = succeeded(home.coord(&format!("predict {model} {TEST_AUDIO} --scores predicted{options}")));
    let evaluated = Tensors::at(&job["tests"]["dev_test"]["scores"]);
    let clips: Vec<String> = serde_json::from_str(&evaluated.notes["clips"]).unwrap();
    let predicted = clips
        .iter()
        .flat_map(|clip| read_scores(home, &format!("predicted/{}", clip.replace(".wav", ".tsv"))));
    let (predicted, evaluated) = (Vec::from_iter(predicted), evaluated.values("student", f32::from_le_bytes));
    let largest = predicted.iter().zip(&evaluated).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(predicted.len() == evaluated.len() && largest < 0.02, "{}: {largest}", job["id"]);
    fs::write(home.path("detections.tsv"), table).unwrap();
}

#[test]
fn every_fusion_trains_from_one_extraction_and_predicts_without_the_cache() {
    let home = Home::with_sounds();
    save_spectra(&home, "spectra.pt", 10.0);
    home.write_sweep("fusions", "", FUSIONS);
    let results = run(&home, "fusions.toml");
    let jobs = results["jobs"].as_array().unwrap();
    let score = |job: usize, key: &str| number(&jobs[job]["tests"]["dev_test"]["student"][key]);
    let f1 = [0, 1, 2].map(|job| score(job, "segment_f1"));
    assert!(f1[1].min(f1[2]) > f1[0] + 0.2, "{f1:?}");
    assert!(number(&results["extraction_joules"]["estimated"]) > 0.0);
    assert!(results["warnings"].to_string().contains("no `macs` method"));
    for job in &jobs[1..] {
        assert!(
            job["energy"]["by_source"]["estimated"].get("extract").is_none()
                && number(&job["data_seconds"]) > 0.0
        );
    }

    // Another seed needs the same embeddings, wherever the weights now are.
    fs::rename(home.path("spectra.pt"), home.path("moved.pt")).unwrap();
    let tail =
        "epochs = 1\n[extractors.other]\nkind = 'torchscript'\nweights = 'moved.pt'\nsample_rate = 8000\n";
    home.write_sweep("again", "seeds = [7]\nembedding = { extractor = 'other', fusion = 'global' }\n", tail);
    assert_eq!(run(&home, "again.toml")["extraction_joules"].to_string(), "{}");

    let embeddings =
        |listed: Vec<Value>| listed.iter().filter(|entry| entry["kind"] == "embeddings-v1").count();
    assert_eq!(embeddings(cache(&home, "list")), 4);
    assert_eq!(embeddings(cache(&home, "prune --unused-days 1")), embeddings(cache(&home, "list")));
    assert!(
        cache(&home, "prune").iter().all(|entry| entry["state"] == "removed")
            && cache(&home, "list").is_empty()
    );

    for job in jobs[1..].iter().rev() {
        assert_predicts_as_evaluated(&home, job, " --weights moved.pt");
    }
    let truth = "--truth sounds/metadata/validation/validation.tsv --durations sounds/metadata/validation/validation_durations.tsv";
    let scored = json(&succeeded(home.coord(&format!("score {truth} --detections detections.tsv --json"))));
    assert!((number(&scored["segment_f1"]) - f1[1]).abs() < 0.02, "{scored}");

    save_spectra(&home, "louder.pt", 20.0);
    for (options, words) in
        [("", "--weights can name"), (" --weights louder.pt", "not those that the model was trained with")]
    {
        let predict = format!("predict {} {TEST_AUDIO}{options}", jobs[1]["model"].as_str().unwrap());
        let (stdout, stderr) = ended_with(2, home.coord(&predict));
        assert!(stdout.is_empty() && stderr.contains(words), "{stderr}");
    }
}

/// The three blocks of Cnn14 that its frame embedding needs, with random weights.
fn save_cnn14(home: &Home, name: &str) {
    let mut tensors = Vec::new();
    let mut norms = vec![("bn0".to_owned(), 64, 200.0)];
    for (block, widths) in (1..).zip([1, 64, 128, 256].windows(2)) {
        for (step, &inputs) in (1..).zip(widths) {
            let weight = Tensor::randn([widths[1], inputs, 3, 3], FLOAT_CPU) / (9.0 * inputs as f64).sqrt();
            tensors.push((format!("conv_block{block}.conv{step}.weight"), weight));
            norms.push((format!("conv_block{block}.bn{step}"), widths[1], 1.0));
        }
    }
    for (norm, len, variance) in norms {
        let parts = [("weight", 1.0), ("bias", 0.0), ("running_mean", 0.0), ("running_var", variance)];
        tensors.extend(
            parts.map(|(part, value)| (format!("{norm}.{part}"), Tensor::full([len], value, FLOAT_CPU))),
        );
    }
    Tensor::write_safetensors(&tensors, home.path(name)).unwrap();
}

#[test]
fn cnn14_is_inspected_first_and_is_inside_the_inference_cost() {
    let home = Home::empty();
    home.synth(
        "sounds",
        "--seed 1 --clip-seconds 1 --strong 12 --weak 6 --unlabeled 4 --validation 6 --test 6",
    );
    save_cnn14(&home, "cnn14.safetensors");
    let write_sweep = |weights: &str, fusion: &str| {
        let head = format!("extractors.panns.weights = '{weights}'\n");
        let variant = format!(
            "[[variants]]\nname = 'PANNs_1'\nembedding = {{ extractor = 'panns', fusion = '{fusion}' }}\n"
        );
        home.write_sweep("cnn", &head, &format!("epochs = 1\n{variant}"));
    };
    for (weights, fusion, words) in
        [("absent.pth", "pool1d", "absent.pth"), ("cnn14.safetensors", "global", "conv_block4")]
    {
        write_sweep(weights, fusion);
        let (_, stderr) = ended_with(2, home.coord("run cnn.toml"));
        assert!(stderr.contains(words) && !stderr.contains("epoch 1"), "{stderr}");
    }

    write_sweep("cnn14.safetensors", "pool1d");
    let job = run(&home, "cnn.toml")["jobs"][0].take();
    // The three blocks take 0.94 G for a second of audio, and the small CRNN 0.003 G.
    assert!((0.9e9..1e9).contains(&number(&job["inference"]["macs_per_clip"])), "{job}");
    assert_eq!(Tensors::at(&job["model"]).tensors["sed_teacher.cat_tf.weight"].0, [16, 16 + 2048]);
    assert_predicts_as_evaluated(&home, &job, "");

    let tables = succeeded(home.coord("results cnn --state runs/cnn --tables markdown"));
    assert!(
        tables.contains(r"| System | kWh, dev\_test | Baseline kWh, dev\_test | EW-PSDS 1, dev\_test |")
            && tables.contains(r"| PANNs\_1 | 0."),
        "{tables}"
    );
}

#[test]
fn a_bare_state_dict_predicts_as_its_model_does_and_long_audio_is_covered() {
    let home = Home::empty();
    home.synth("sounds", "--seed 1 --strong 4 --weak 3 --unlabeled 1 --validation 3 --test 1");
    home.synth(
        "long",
        "--seed 2 --clip-seconds 25 --strong 1 --weak 1 --unlabeled 1 --validation 1 --test 1",
    );
    let sweep = "name = 'recipe'\ndata.root = 'sounds'\ntrain = { epochs = 1, steps_per_epoch = 1, batch = [2, 0, 0] }";
    fs::write(home.path("recipe.toml"), sweep).unwrap();
    let job = run(&home, "recipe.toml")["jobs"][0].take();
    let (model, classes) =
        (job["model"].as_str().unwrap(), json(&Tensors::at(&job["model"]).notes["classes"]));
    let tensors = Tensor::read_safetensors(model).unwrap();
    let teacher =
        tensors.iter().filter_map(|(name, tensor)| Some((name.strip_prefix("sed_teacher.")?, tensor)));
    Tensor::write_safetensors(&Vec::from_iter(teacher), home.path("bare.pt")).unwrap();

    let audio = "long/audio/validation/validation";
    let names =
        Vec::from_iter(classes.as_array().unwrap().iter().map(|class| class.as_str().unwrap())).join(",");
    let predict =
        |arguments: &str| succeeded(home.coord(&format!("predict {arguments} {audio} --threshold 0")));
    let table = predict(&format!("{model} --network teacher --scores ours"));
    assert_eq!(predict(&format!("bare.pt --classes {names} --scores bare")), table);
    assert!(
        table.lines().count() > 1 && table.lines().skip(1).all(|line| line.contains("\t0\t25\t")),
        "{table}"
    );
    predict(&format!("{model} --scores student"));
    let clip =
        fs::read_dir(home.path("ours")).unwrap().next().unwrap().unwrap().file_name().into_string().unwrap();
    let [ours, bare, student] =
        ["ours", "bare", "student"].map(|folder| read_scores(&home, &format!("{folder}/{clip}")));
    assert!(ours == bare && ours != student);

    for (arguments, words) in [
        (format!("bare.pt {audio}"), "--classes"),
        (format!("{model} {audio} {audio}"), "would be one clip"),
        (format!("recipe.toml {audio}"), "recipe.toml"),
        (format!("{model} {audio} --weights bare.pt"), "fuses an embedding"),
    ] {
        let (stdout, stderr) = ended_with(2, home.coord(&format!("predict {arguments}")));
        assert!(stdout.is_empty() && stderr.contains(words), "{arguments}: {stderr}");
    }
}
