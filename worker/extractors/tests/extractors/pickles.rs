//! Checkpoints in the forms that real trainers save, written here opcode by opcode, and hostile ones.

use std::fs;
use std::io::{Cursor, Write};

use sedcoord_extractors::{Error, StateDict};
use serde_json::json;
use tch::Tensor;
use zip::write::SimpleFileOptions;

use crate::expect_refusal;

const STORAGE: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

/// A string, which is memoized as Python's pickler memoizes every one.
fn string(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes(), b"q\x01"].concat()
}

fn dict(entries: &[(Vec<u8>, Vec<u8>)]) -> Vec<u8> {
    let entries = entries.iter().map(|(key, value)| [&key[..], value].concat());
    [&b"}("[..], &entries.collect::<Vec<_>>().concat(), b"u"].concat()
}

/// A vector that views [`STORAGE`].
fn tensor(offset: u8, len: u8, stride: u8) -> Vec<u8> {
    let id = [
        &b"("[..],
        &string("storage"),
        b"ctorch\nFloatStorage\n",
        &string("0"),
        &string("cuda:0"),
        b"K\x06NtQ",
    ];
    let view = [b'K', offset, b'K', len, 0x85, b'K', stride, 0x85];
    [&b"ctorch._utils\n_rebuild_tensor_v2\n("[..], &id.concat(), &view, b"\x89}tR"].concat()
}

/// The files that `torch.save` would write for the object, in its older format and as an archive.
fn files(object: &[u8]) -> [Vec<u8>; 2] {
    let pickle = |object: &[u8]| [b"\x80\x02", object, b"."].concat();
    let data: Vec<u8> = STORAGE.into_iter().flat_map(f32::to_le_bytes).collect();
    let legacy = [
        pickle(b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"),
        pickle(b"M\xe9\x03"),
        pickle(&dict(&[(string("little_endian"), vec![0x88])])),
        pickle(object),
        pickle(&[&b"]"[..], &string("0"), b"a"].concat()),
        6u64.to_le_bytes().into(),
        data.clone(),
    ];
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in [("archive/data.pkl", pickle(object)), ("archive/data/0", data)] {
        archive.start_file(name, stored).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    [legacy.concat(), archive.finish().unwrap().into_inner()]
}

fn open(bytes: &[u8]) -> Result<StateDict, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    StateDict::open(file.path())
}

fn assert_holds(file: &StateDict, name: &str, values: &[f32]) {
    assert!(file.read(name).unwrap().equal(&Tensor::from_slice(values)), "{name}");
}

#[test]
fn a_checkpoint_with_the_sampler_of_all_audioset_is_read() {
    // Protocol 2 writes the bytes of a NumPy array as `_codecs.encode(text, "latin1")`, and memoizes the pair too.
    let array =
        [&b"c_codecs\nencode\n"[..], &string(&"\0".repeat(70_000)), &string("latin1"), b"\x86q\x02Rq\x03"];
    let arrays = [&b"]("[..], &array.concat().repeat(527), b"e"].concat();
    let checkpoint = dict(&[
        (string("model"), dict(&[(string("bn0.weight"), tensor(1, 3, 2))])),
        (string("sampler"), dict(&[(string("indexes_per_class"), arrays)])),
    ]);
    for bytes in files(&checkpoint) {
        assert_holds(&open(&bytes).unwrap(), "model.bn0.weight", &[1.0, 3.0, 5.0]);
    }
}

#[test]
fn an_early_lightning_checkpoint_is_read_whatever_its_other_keys_and_objects_are() {
    let best = dict(&[(string("best_model_score"), tensor(0, 1, 1))]);
    let callbacks = dict(&[
        (b"cpytorch_lightning.callbacks.model_checkpoint\nModelCheckpoint\n".into(), best.clone()),
        (b"K\x01K\x02\x86".into(), b"N".into()),
        (b"N".into(), b"N".into()),
    ]);
    let attribute_dict = b"cpytorch_lightning.utilities.parsing\nAttributeDict\n)\x81";
    let hyper_parameters =
        [&attribute_dict[..], &string("hop"), b"M\x00\x01s", &string("gain"), b"\x8a\x01\xfes"];
    let checkpoint = dict(&[
        (string("callbacks"), callbacks),
        (string("scheduler"), [&b"cdesed_task\nWarmup\n)\x81"[..], &best, b"b"].concat()),
        (string("state_dict"), dict(&[(string("sed_student.dense.bias"), tensor(4, 2, 1))])),
        (string("hyper_parameters"), hyper_parameters.concat()),
    ]);
    for bytes in files(&checkpoint) {
        let file = open(&bytes).unwrap();
        assert_eq!(Vec::from_iter(file.names()), ["state_dict.sed_student.dense.bias"]);
        assert_holds(&file, "state_dict.sed_student.dense.bias", &[4.0, 5.0]);
        assert_eq!(file.plain_data("hyper_parameters").unwrap(), json!({"hop": 256, "gain": -2}));
    }
}

#[test]
fn a_whole_module_gives_the_tensors_of_its_state_dict() {
    let module = |attributes: &[_]| [&b"c__main__\nNet\n)\x81"[..], &dict(attributes), b"b"].concat();
    let parameter = [&b"ctorch._utils\n_rebuild_parameter\n"[..], &tensor(0, 2, 1), b"\x88}\x87R"].concat();
    let unsaved = [&b"c__builtin__\nset\n]"[..], &string("window"), b"a\x85R"].concat();
    let layer = module(&[
        (string("_parameters"), dict(&[(string("weight"), parameter), (string("bias"), b"N".into())])),
        (string("_buffers"), dict(&[(string("mean"), tensor(2, 1, 1)), (string("window"), tensor(3, 1, 1))])),
        (string("_non_persistent_buffers_set"), unsaved),
    ]);
    let file = open(&files(&module(&[(string("_modules"), dict(&[(string("fc"), layer)]))]))[1]).unwrap();
    assert_eq!(Vec::from_iter(file.names()), ["fc.mean", "fc.weight"]);
    assert_holds(&file, "fc.weight", &[0.0, 1.0]);
}

#[test]
fn a_pickle_that_repeats_itself_or_reaches_too_far_is_refused() {
    // Each list holds the one before it a thousand times.
    let level = [&b"0]("[..], &b"h\x09".repeat(1000), b"eq\x09"].concat();
    let bomb = [&tensor(0, 1, 1)[..], b"q\x09", &level.repeat(5)].concat();
    expect_refusal(open(&files(&bomb)[1]), &["repeats them too often"]);

    let holds_itself = [&b"]q\x09(h\x09h\x09"[..], &tensor(0, 1, 1), b"e"].concat();
    assert_eq!(Vec::from_iter(open(&files(&holds_itself)[1]).unwrap().names()), ["2"]);
    let deep = [b"N".to_vec(), vec![0x85; 100_000]].concat();
    assert_eq!(open(&files(&deep)[1]).unwrap().names().count(), 0);
    for bytes in files(&dict(&[(string("a"), tensor(2, 3, 2))])) {
        expect_refusal(open(&bytes).unwrap().read("a"), &["outside its storage"]);
    }
}

#[test]
fn a_damaged_file_never_panics_and_a_damaged_archive_gives_no_other_numbers() {
    let mut random = fastrand::Rng::with_seed(1);
    for (original, has_checksums) in
        files(&dict(&[(string("a"), tensor(1, 3, 2))])).into_iter().zip([false, true])
    {
        for _ in 0..2000 {
            let mut bytes = original.clone();
            for _ in 0..random.usize(1..4) {
                bytes[random.usize(..original.len())] = random.u8(..);
            }
            if let Ok(read) = open(&bytes).and_then(|file| file.read("a")) {
                assert!(!has_checksums || read.equal(&Tensor::from_slice(&[1f32, 3.0, 5.0])));
            }
        }
    }
}
