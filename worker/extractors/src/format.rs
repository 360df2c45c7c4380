//! Tells what kind of file the user has given as weights or as a model, so that a wrong kind is refused by its name.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::{Error, Result};

/// The safetensors format's own limit on its header.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The number that opens the older format of `torch.save`, as a binary pickle and as a text one spells it.
const LEGACY_MAGIC: [&[u8]; 2] = [b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", b"119547037146038801333356"];
const TAR_MAGIC_OFFSET: usize = 257;

const CONVERT: &str = "which sedcoord cannot run; give PyTorch weights (safetensors or torch.save) or, for an \
                       extractor, a TorchScript file";

pub enum Format {
    Safetensors,
    /// What `torch.save` writes since PyTorch 1.6.
    TorchZip,
    /// What `torch.save` wrote before that.
    TorchLegacy,
    TorchScript,
    /// The file has no signature that is known here.
    Unknown,
}

impl Format {
    /// Goes by the contents, and by the name only for formats that have no signature. A file that is recognised as
    /// something else than PyTorch's is an error, which says what it is.
    pub fn of(path: &Path) -> Result<Format> {
        let refuse = |problem: String| Error::in_file(path, problem);
        if path.is_dir() {
            let contents = describe_folder(path).unwrap_or("name the file of weights in it".into());
            return Err(refuse(format!("it is a folder; {contents}")));
        }
        let (file, mut start) = (File::open(path).map_err(|error| refuse(error.to_string()))?, Vec::new());
        (&file).take(512).read_to_end(&mut start).map_err(|error| refuse(error.to_string()))?;
        let has = |magic: &[u8]| start.windows(magic.len()).take(64).any(|bytes| bytes == magic);
        match start.split_first_chunk() {
            Some((len, [b'{', ..])) if u64::from_le_bytes(*len) <= MAX_HEADER_BYTES => {
                Ok(Format::Safetensors)
            }
            _ if start.starts_with(b"PK\x03\x04") => of_archive(file).map_err(refuse),
            _ if LEGACY_MAGIC.into_iter().any(has) && !is_tar(&start) => Ok(Format::TorchLegacy),
            _ => describe(path, &start)
                .map_or(Ok(Format::Unknown), |what| Err(refuse(format!("it is {what}")))),
        }
    }
}

fn of_archive(file: File) -> std::result::Result<Format, String> {
    let archive = zip::ZipArchive::new(BufReader::new(file))
        .map_err(|error| format!("it is cut short or damaged, so copy or download it again ({error})"))?;
    let has = |ending: &str| archive.file_names_raw().any(|name| name.ends_with(ending.as_bytes()));
    let what = match () {
        _ if has("/constants.pkl") && has("/data.pkl") => return Ok(Format::TorchScript),
        _ if has("archive_format") || has("serialized_exported_program.json") => {
            format!("a program from torch.export, {CONVERT}")
        }
        _ if has("data.pkl") => return Ok(Format::TorchZip),
        _ if has("model.weights.h5") => format!("a Keras model, {CONVERT}"),
        _ if has(".npy") => format!("an archive of NumPy arrays, {CONVERT}"),
        _ => "a ZIP archive; unpack it, and name the weights in it".into(),
    };
    Err(format!("it is {what}"))
}

fn is_tar(start: &[u8]) -> bool {
    start.get(TAR_MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(b"ustar"))
}

/// What a file that begins with `start` is, and what to do about it.
fn describe(path: &Path, start: &[u8]) -> Option<String> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let at = |offset: usize, magic: &[u8]| start.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let starts = |magics: &[&[u8]]| magics.iter().any(|magic| at(0, magic));
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let is_text = start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    let model = |what: &str| Some(format!("{what}, {CONVERT}"));
    match start {
        [] => Some("empty".into()),
        _ if at(0, b"version https://git-lfs") => {
            Some("a Git LFS pointer; `git lfs pull` fetches the weights".into())
        }
        _ if is_text && text.starts_with(b"<") => {
            Some("a web page, which was probably saved in place of the download".into())
        }
        _ if is_text && name.ends_with(".index.json") => Some(SHARDED.into()),
        _ if is_text && text.starts_with(b"{") => Some("JSON text, and holds no weights".into()),
        _ if at(4, b"TFL3") => model("a TensorFlow Lite model"),
        _ if at(4, b"ORTM") => model("an ONNX Runtime model"),
        _ if at(4, b"ET12") => model("an ExecuTorch program"),
        _ if at(0, b"\x89HDF\r\n") => model("an HDF5 file, such as a Keras model"),
        _ if at(0, b"GGUF") => model("a GGUF model"),
        _ if at(0, b"\x93NUMPY") => model("a NumPy array"),
        _ if starts(&[b"RIFF", b"RF64", b"FORM", b"fLaC", b"OggS", b"ID3"]) || at(4, b"ftyp") => {
            Some("an audio file, and not a model; check the order of the arguments".into())
        }
        _ if is_tar(start)
            || starts(&[b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc", b"Rar!"]) =>
        {
            Some("an archive or a compressed file; unpack it, and name the weights in it".into())
        }
        _ if is_text => Some("a text file, and holds no weights".into()),
        _ if extension == "pb" => model("a TensorFlow model"),
        _ if extension == "index" || extension.starts_with("data-0") => {
            model("part of a TensorFlow checkpoint")
        }
        _ if extension == "mlmodel" => model("a Core ML model"),
        _ if extension == "msgpack" => model("a file of Flax weights"),
        // An ONNX file is a protobuf message that opens with a small version number, and then another of its fields.
        [0x08, 3..=30, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a, ..] => model("an ONNX model"),
        _ if extension == "onnx" => model("an ONNX model"),
        [0x80, 2..=5, ..] if start.len() > 32 => {
            model("a pickle that torch.save did not write, such as a scikit-learn model")
        }
        _ => None,
    }
}

const SHARDED: &str = "the index of weights that are split into shards; save them as one file, by giving \
                       save_pretrained a larger max_shard_size";

/// What kind of model a folder without PyTorch weights holds, if it has one of the usual files.
pub fn describe_folder(folder: &Path) -> Option<String> {
    let names = [
        "model.safetensors.index.json",
        "pytorch_model.bin.index.json",
        "saved_model.pb",
        "model.onnx",
        "onnx/model.onnx",
        "model.tflite",
        "tf_model.h5",
        "flax_model.msgpack",
    ];
    names.into_iter().find_map(|name| {
        let (path, mut start) = (folder.join(name), Vec::new());
        File::open(&path).ok()?.take(512).read_to_end(&mut start).ok()?;
        Some(format!("its {name} is {}", describe(&path, &start)?))
    })
}
