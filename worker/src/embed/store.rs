//! Writes embeddings to a safetensors file as they come, since those of long audio need not fit in memory.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use sedcoord_extractors::Output;
use tch::{Device, Tensor};
use tempfile::NamedTempFile;

use super::windows::Recording;

/// Holds `global` and `frame` with a row for each file and, if some files are long, `window_global`, `window_frame`,
/// `window_file` and `window_start` with a row for each window of those.
pub struct Store {
    file: NamedTempFile,
    path: PathBuf,
    data_start: u64,
    series: Vec<Series>,
    /// For each window to come: its place in its file, and how many that file has.
    windows: std::vec::IntoIter<(usize, usize)>,
}

/// One kind of embedding.
struct Series {
    output: Output,
    /// Where the next row of each tensor goes.
    by_file: usize,
    by_window: usize,
    /// Over the current file's windows.
    sum: Tensor,
}

#[derive(Default)]
struct Layout {
    tensors: Vec<(String, TensorInfo)>,
    len: usize,
}

impl Layout {
    /// Returns the tensor's offset. One with no rows is left out.
    fn add(&mut self, name: &str, dtype: Dtype, rows: usize, row: &[i64]) -> usize {
        let (start, shape): (_, Vec<_>) =
            (self.len, [rows].into_iter().chain(row.iter().map(|&size| size as usize)).collect());
        if rows > 0 {
            self.len += shape.iter().product::<usize>() * dtype.bitsize() / 8;
            self.tensors.push((name.into(), TensorInfo { dtype, shape, data_offsets: (start, self.len) }));
        }
        start
    }
}

impl Store {
    /// Nothing appears at `path` before [`Store::finish`].
    pub fn create(
        path: &Path,
        outputs: impl Iterator<Item = (Output, Vec<i64>)>,
        recordings: &[Recording],
        notes: impl IntoIterator<Item = (&'static str, String)>,
    ) -> anyhow::Result<Store> {
        let long = (0i64..).zip(recordings).filter(|(_, recording)| recording.is_long());
        let (files, starts): (Vec<_>, Vec<_>) = long
            .flat_map(|(index, recording)| {
                recording.start_seconds().map(move |start| (index.to_le_bytes(), start.to_le_bytes()))
            })
            .unzip();
        let mut layout = Layout::default();
        layout.add("window_file", Dtype::I64, files.len(), &[]);
        layout.add("window_start", Dtype::F64, files.len(), &[]);
        let series = outputs.map(|(output, shape)| {
            let name = if output == Output::Global { "global" } else { "frame" };
            let by_file = layout.add(name, Dtype::F32, recordings.len(), &shape);
            let by_window = layout.add(&format!("window_{name}"), Dtype::F32, files.len(), &shape);
            Series { output, by_file, by_window, sum: Tensor::new() }
        });
        let series = series.collect();

        let notes =
            notes.into_iter().chain([("sedcoord_format", "embeddings".into()), ("version", "1".into())]);
        let notes: HashMap<String, String> = notes.map(|(key, value)| (key.into(), value)).collect();
        let mut header = serde_json::to_vec(&Metadata::new(Some(notes), layout.tensors)?)?;
        header.resize(header.len().next_multiple_of(8), b' ');
        let file = NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        let start =
            [&(header.len() as u64).to_le_bytes(), &header[..], files.as_flattened(), starts.as_flattened()];
        file.as_file().write_all_at(&start.concat(), 0)?;

        let counts = recordings.iter().map(|recording| recording.starts().len());
        let windows: Vec<_> = counts.flat_map(|count| (0..count).map(move |place| (place, count))).collect();
        Ok(Store {
            file,
            path: path.into(),
            data_start: 8 + header.len() as u64,
            series,
            windows: windows.into_iter(),
        })
    }

    /// Takes the next window's embeddings, in the order of the outputs.
    pub fn push(&mut self, embeddings: impl Iterator<Item = Tensor>) -> io::Result<()> {
        let (place, count) = self.windows.next().expect("the windows were counted");
        let append = |offset: &mut usize, row: &Tensor| {
            let mut bytes = vec![0; 4 * row.numel()];
            row.contiguous().copy_data_u8(&mut bytes, row.numel());
            *offset += bytes.len();
            self.file.as_file().write_all_at(&bytes, self.data_start + (*offset - bytes.len()) as u64)
        };
        for (series, embedding) in self.series.iter_mut().zip(embeddings) {
            let embedding = embedding.to(Device::Cpu).contiguous();
            if count > 1 {
                append(&mut series.by_window, &embedding)?;
            }
            if series.output == Output::Global {
                series.sum = if place == 0 { embedding } else { &series.sum + embedding };
                if place + 1 == count {
                    append(&mut series.by_file, &(&series.sum / count as f64))?;
                }
            } else if place == 0 {
                append(&mut series.by_file, &embedding)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        assert_eq!(self.windows.len(), 0, "every window was embedded");
        self.file.persist(&self.path)?;
        Ok(())
    }
}
