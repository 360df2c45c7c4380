//! The files that load, and what is said of those that do not.

use std::fs;
use std::path::Path;

use sedcoord_extractors::StateDict;
use sedcoord_sweep::{ExtractorKind, Precision};
use tch::{Kind, Tensor};

use crate::weights::{self, Weights};
use crate::{ALL, device, distance, expect_refusal, layer, noise, request};

/// `files/make.py` wrote these.
const PICKLES: [&[u8]; 2] = [include_bytes!("files/old.pth"), include_bytes!("files/zip.pth")];

#[test]
fn both_formats_of_torch_save_are_read_and_their_code_is_not_run() {
    let (file, grid) =
        (tempfile::NamedTempFile::new().unwrap(), Tensor::arange(6, tch::kind::FLOAT_CPU).view([2, 3]));
    for bytes in PICKLES {
        fs::write(&file, bytes).unwrap();
        let dict = StateDict::open(file.path()).unwrap();
        assert_eq!(dict.prefixes("layer.weight").collect::<Vec<_>>(), ["model."]);
        assert_eq!(dict.prefixes("eight").count(), 0);
        for (name, expected) in [("weight", grid.copy()), ("turned", grid.tr()), ("half", grid.get(1))] {
            assert!(dict.read(&format!("model.layer.{name}")).unwrap().equal(&expected), "{name}");
        }
        expect_refusal(dict.read("model.layer.count"), &["not floating-point"]);
        assert!(!Path::new("pickled-code-ran").exists());
    }
}

#[test]
fn a_file_that_was_cut_short_is_refused() {
    let file = weights::save(&vec![("layer.weight".into(), noise(&[4, 4]))]);
    let safetensors = fs::read(&file).unwrap();
    for bytes in [PICKLES[0], PICKLES[1], &safetensors] {
        for len in (0..bytes.len()).step_by(13) {
            fs::write(&file, &bytes[..len]).unwrap();
            expect_refusal(StateDict::open(&file), &[file.to_str().unwrap()]);
        }
    }
    fs::write(&file, "version https://git-lfs.github.com/spec/v1\n").unwrap();
    expect_refusal(StateDict::open(&file), &["git lfs pull"]);
}

/// `projections` are the names of the query, key and value.
pub fn renamed(weights: &Weights, changes: &[(&str, &str)], projections: [&str; 3]) -> Weights {
    let common = [
        ("v.cls_token", "v.embeddings.cls_token"),
        ("v.dist_token", "v.embeddings.distillation_token"),
        ("v.pos_embed", "v.embeddings.position_embeddings"),
        ("patch_embed.proj", "embeddings.patch_embeddings.projection"),
        ("norm1", "layernorm_before"),
        ("norm2", "layernorm_after"),
        ("v.norm", "v.layernorm"),
    ];
    let rename = |(name, tensor): &(String, Tensor)| {
        let name =
            common.iter().chain(changes).fold(name.clone(), |name, (old, new)| name.replacen(old, new, 1));
        if !name.contains("attn.qkv") {
            return vec![(name, tensor.copy())];
        }
        projections
            .iter()
            .zip(tensor.chunk(3, 0))
            .map(|(new, part)| (name.replace("attn.qkv", new), part))
            .collect()
    };
    weights.iter().flat_map(rename).collect()
}

#[test]
fn ast_loads_under_every_set_of_names_and_from_a_folder() {
    let (weights, folder) = (weights::ast(1), tempfile::tempdir().unwrap());
    let embed = |weights: &Weights| {
        Tensor::write_safetensors(weights, folder.path().join("model.safetensors")).unwrap();
        let model = request(ExtractorKind::Ast, folder.path(), layer(1), &ALL[..1])
            .unwrap()
            .load(device(), Precision::F32);
        model.unwrap().embed(&noise(&[1, 8000])).unwrap().remove(0)
    };
    let version_4 = [
        ("blocks", "encoder.layer"),
        ("attn.proj", "attention.output.dense"),
        ("mlp.fc1", "intermediate.dense"),
        ("mlp.fc2", "output.dense"),
        ("v.", "audio_spectrogram_transformer."),
    ];
    let version_5 = [("blocks", "layers"), ("attn.proj", "attention.o_proj"), ("v.", "")];
    let expected = embed(&weights);
    for other in [
        weights.iter().map(|(name, tensor)| (format!("module.{name}"), tensor.copy())).collect(),
        renamed(
            &weights,
            &version_4,
            ["attention.attention.query", "attention.attention.key", "attention.attention.value"],
        ),
        renamed(&weights, &version_5, ["attention.q_proj", "attention.k_proj", "attention.v_proj"]),
    ] {
        assert!(distance(&embed(&other), &expected) < 1e-5);
    }
}

#[test]
fn the_wrong_weights_are_refused_with_the_name_of_the_right_ones() {
    let describe =
        |kind, weights: &Weights| request(kind, &weights::save(weights), layer(1), &ALL)?.describe(160_000);
    let networks = [
        (ExtractorKind::Panns, weights::cnn14(1), "Cnn14_16k_mAP=0.438.pth"),
        (ExtractorKind::Ast, weights::ast(1), "audioset_10_10_0.4593.pth"),
    ];
    for (kind, mut weights, wanted) in networks {
        describe(kind, &weights).unwrap();
        let (name, tensor) = weights.pop().unwrap();
        expect_refusal(describe(kind, &weights), &["lacks", &name, wanted]);
        weights.push((name.clone(), tensor.narrow(0, 0, 5)));
        expect_refusal(describe(kind, &weights), &[&name, "is [5]", wanted]);
        expect_refusal(describe(kind, &weights.split_off(weights.len() - 1)), &["holds no", wanted]);
        weights.push((name.clone(), tensor / 0.0));
        let file = weights::save(&weights);
        expect_refusal(
            request(kind, &file, layer(1), &ALL).unwrap().load(device(), Precision::Auto),
            &[&name, "NaN"],
        );
    }

    let mut for_32_khz = weights::cnn14(1);
    for_32_khz
        .push(("logmel_extractor.melW".into(), Tensor::zeros([513, 64], (Kind::Float, tch::Device::Cpu))));
    expect_refusal(describe(ExtractorKind::Panns, &for_32_khz), &["32 kHz", "Cnn14_16k_mAP=0.438.pth"]);
    let empty = tempfile::tempdir().unwrap();
    expect_refusal(request(ExtractorKind::Ast, empty.path(), layer(1), &ALL), &["no model.safetensors"]);
    expect_refusal(request(ExtractorKind::Ast, &empty.path().join("absent"), layer(1), &ALL), &["absent"]);
}

#[test]
fn a_file_of_another_kind_is_named_whatever_it_is_called() {
    let zip = |entry: &str| {
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        archive.start_file(entry, zip::write::SimpleFileOptions::default()).unwrap();
        archive.finish().unwrap().into_inner()
    };
    let kinds: [(&str, &[u8], &str); 17] = [
        ("a.pt", b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:", "an ONNX model"),
        ("a.pt", b"\x08\x07:\xa1\x02\n\x10", "an ONNX model"),
        ("a.pt", b"\x1c\0\0\0TFL3\x14\0 \0", "a TensorFlow Lite model"),
        ("a.pt", b"\x89HDF\r\n\x1a\n\0\0", "Keras"),
        ("a.pt", b"GGUF\x03\0\0\0", "GGUF"),
        ("saved_model.pb", b"\x08\x01\x12\xa0\x9c\x01", "a TensorFlow model"),
        ("a.mlmodel", b"\x08\x04\x12\xa0\x01", "Core ML"),
        ("a.pt", &zip("model.weights.h5"), "a Keras model"),
        ("a.pt", &zip("weights.npy"), "NumPy"),
        ("a.pt", &zip("a/archive_format"), "torch.export"),
        ("a.pt", &zip("checkpoints/best.ckpt"), "unpack it"),
        ("a.pt", b"\x1f\x8b\x08\0", "unpack it"),
        ("a.pt", b"\x80\x04\x95\x10\x01\0\0\0\0\0\0\x8c\x18sklearn.ensemble._forest", "scikit-learn"),
        ("a.pt", b"\n<!DOCTYPE html><title>Sign in</title>", "a web page"),
        ("model.safetensors.index.json", b"{\"metadata\": {}}", "shards"),
        ("a.pt", b"RIFF\x24\0\0\0WAVE", "an audio file"),
        ("a.pt", b"", "empty"),
    ];
    for (name, bytes, words) in kinds {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        for kind in [ExtractorKind::Panns, ExtractorKind::Ast, ExtractorKind::Torchscript] {
            let describe = |path| request(kind, path, Default::default(), &ALL)?.describe(16_000);
            expect_refusal(describe(&path), &[name, words]);
            if name.contains("model") && name != "a.mlmodel" {
                expect_refusal(describe(folder.path()), &[name, words]);
            }
        }
    }
}
