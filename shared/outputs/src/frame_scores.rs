//! A job's unfiltered frame scores on one test set.

use anyhow::ensure;
use bytemuck::cast_slice;
use safetensors::Dtype;
use sedcoord_metrics::FrameScores;

use crate::tensors::{Format, Reader, Writer};

const FORMAT: Format = Format { name: "scores", version: 1 };
const NETWORKS: [&str; 2] = ["student", "teacher"];

/// Both networks' scores on every clip. The file has the clips' frames end to end.
#[derive(Debug, PartialEq)]
pub struct SetScores {
    /// In the order of the scores.
    pub classes: Vec<String>,
    /// In the set's order.
    pub clips: Vec<ClipScores>,
}

/// Both networks' scores on one clip.
#[derive(Debug, PartialEq)]
pub struct ClipScores {
    /// As the set names it.
    pub name: String,
    /// In seconds; one more than there are frames.
    pub edges: Vec<f64>,
    /// `[frames][classes]`, of the student and then of the teacher.
    pub values: [Vec<f32>; 2],
}

impl SetScores {
    /// The file.
    pub fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        let Self { classes, clips } = self;
        let mut file = Writer::new(&FORMAT);
        file.note("classes", classes);
        file.note("clips", &Vec::from_iter(clips.iter().map(|clip| &clip.name)));
        let times = Vec::from_iter(clips.iter().flat_map(|clip| clip.edges.windows(2).flatten()).copied());
        let rows = times.len() / 2;
        file.add_bytes("times".into(), Dtype::F64, vec![rows, 2], cast_slice(&times).into());
        let frames = Vec::from_iter(clips.iter().map(|clip| clip.edges.len() as i64 - 1));
        file.add_bytes("frames".into(), Dtype::I64, vec![clips.len()], cast_slice(&frames).into());
        for (who, name) in NETWORKS.into_iter().enumerate() {
            let bytes =
                Vec::from_iter(clips.iter().map(|clip| cast_slice::<_, u8>(&clip.values[who]))).concat();
            file.add_bytes(name.into(), Dtype::F32, vec![rows, classes.len()], bytes);
        }
        file.to_bytes()
    }

    /// Reads `bytes`, which messages call `name`.
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> anyhow::Result<Self> {
        let file = Reader::new(name, bytes, &FORMAT)?;
        let (classes, names): (Vec<String>, Vec<String>) = (file.note("classes")?, file.note("clips")?);
        let (times, frames) =
            (file.values::<f64>("times", Dtype::F64)?, file.values::<i64>("frames", Dtype::I64)?);
        let [student, teacher] = NETWORKS.map(|network| file.values::<f32>(network, Dtype::F32));
        let (values, rows) = ([student?, teacher?], times.len() / 2);
        let agrees = frames.len() == names.len()
            && frames.iter().all(|&count| (1..=rows as i64).contains(&count))
            && frames.iter().sum::<i64>() == rows as i64
            && values.iter().all(|values| values.len() == rows * classes.len());
        ensure!(agrees && !classes.is_empty(), "the tensors of {name} disagree in size");

        let mut end = 0;
        let clips = names.into_iter().zip(frames).map(|(name, count)| {
            let start = end;
            end += count as usize;
            let edges = [times[2 * start]].into_iter().chain((start..end).map(|row| times[2 * row + 1]));
            let values =
                values.each_ref().map(|all| all[start * classes.len()..end * classes.len()].to_vec());
            ClipScores { name, edges: edges.collect(), values }
        });
        Ok(Self { clips: clips.collect(), classes })
    }
}

/// Takes `[frames][classes]` to the layout that the metrics read.
pub fn for_metrics(edges: &[f64], values: &[f32], classes: usize) -> sedcoord_metrics::Result<FrameScores> {
    let of_class = |class| values[class..].iter().step_by(classes).map(|&score| f64::from(score)).collect();
    FrameScores::from_classes(edges.into(), (0..classes).map(of_class))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clips_of_different_lengths_come_back_as_they_were() {
        let clip = |name: &str, edges: &[f64]| {
            let values = |start: f32| (0..2 * (edges.len() - 1)).map(|index| start + index as f32).collect();
            ClipScores { name: name.into(), edges: edges.into(), values: [values(0.5), values(9.5)] }
        };
        let clips = vec![clip("a", &[0.0, 0.1]), clip("b", &[0.0, 0.1, 0.2, 0.25])];
        let scores = SetScores { classes: vec!["Cat".into(), "Dog".into()], clips };
        assert_eq!(SetScores::from_bytes("file", scores.to_bytes().unwrap()).unwrap(), scores);
    }
}
