//! The models whose scores are averaged. Most often there is one.

use anyhow::{Context, ensure};
use sedcoord_commands::predict::{Args, PostprocessName};
use sedcoord_metrics::PostProcess;
use sedcoord_sweep::{Features, Geometry};
use tch::Device;

use super::member::Member;
use super::windows::{Piece, Waveforms};
use crate::embedder::stacked;
use crate::failure::BadInput;
use crate::scoring;

/// All but the networks are the first model's.
pub struct Ensemble {
    members: Vec<Member>,
    pub classes: Vec<String>,
    pub features: Features,
    pub geometry: Geometry,
    pub postprocess: PostProcess,
    pub threshold: f64,
    pub cut_at_duration: bool,
}

impl Ensemble {
    pub fn load(args: &Args, device: Device) -> anyhow::Result<Self> {
        let mut members = vec![Member::load(args, &args.model, None, device)?];
        let Member { settings, classes, tuned, .. } = &members[0];
        let (settings, classes, geometry) = (settings.clone(), classes.clone(), settings.geometry());
        let postprocess = match (args.postprocess, tuned.clone()) {
            (None | Some(PostprocessName::Tuned), Some(tuned)) => tuned,
            (None | Some(PostprocessName::Median), _) => scoring::median(&settings, &classes),
            (Some(PostprocessName::None), _) => PostProcess::None,
            (Some(PostprocessName::Tuned), None) => {
                return Err(BadInput(
                    "the model has no tuned post-processing; `postprocess.tune` gives one".into(),
                )
                .into());
            }
        };
        postprocess
            .apply(&classes, Vec::new())
            .with_context(|| BadInput(args.model.display().to_string()))?;
        for path in &args.others {
            let member = Member::load(args, path, Some(&classes), device)?;
            let frames = |of: Geometry| (of.sample_rate, of.samples, of.frame_samples(), of.output_frames);
            ensure!(
                frames(member.settings.geometry()) == frames(geometry),
                BadInput(format!(
                    "{} has another sample rate, window or frame length than the first model",
                    path.display()
                ))
            );
            members.push(member);
        }
        ensure!(
            args.foreign.is_empty() || members.iter().any(|member| member.is_foreign),
            BadInput(
                "a sedcoord model describes itself, so the options for the recipe's files do not apply"
                    .into()
            )
        );
        ensure!(
            args.weights.is_none() || members.iter().any(|member| member.settings.embedding.is_some()),
            BadInput("--weights is for a model that fuses an embedding, and this one does not".into())
        );
        let threshold = args.threshold.unwrap_or(settings.postprocess.threshold);
        let cut_at_duration = settings.metrics.cut_at_duration;
        Ok(Self {
            members,
            classes,
            features: settings.features,
            geometry,
            postprocess,
            threshold,
            cut_at_duration,
        })
    }

    /// The features' rate, then any other that an extractor takes.
    pub fn rates(&self) -> Vec<u32> {
        let mut rates = vec![self.geometry.sample_rate];
        for rate in self.members.iter().filter_map(|member| member.detector.extractor_rate()) {
            if !rates.contains(&rate) {
                rates.push(rate);
            }
        }
        rates
    }

    /// Replaces each window's waveforms, at [`Ensemble::rates`], with its `[frames][classes]`.
    pub fn score(&self, mut pieces: Vec<Piece<Waveforms>>) -> anyhow::Result<Vec<Piece<Vec<f32>>>> {
        let rates = self.rates();
        let mut by_rate = vec![Vec::new(); rates.len()];
        for piece in &mut pieces {
            if let Piece::Window { content, .. } = piece {
                by_rate.iter_mut().zip(content.drain(..)).for_each(|(rows, row)| rows.push(row));
            }
        }
        let per_window = self.geometry.output_frames * self.classes.len();
        let mut sums = vec![0.0; by_rate[0].len() * per_window];
        if !sums.is_empty() {
            let waveforms =
                Vec::from_iter(rates.into_iter().zip(by_rate.into_iter().map(|rows| stacked(&rows))));
            for Member { detector, .. } in &self.members {
                let scores = detector.scores(&detector.choose(&waveforms))?;
                sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += score);
            }
        }
        let mut windows = sums.chunks(per_window);
        let mean = |sum: &f32| sum / self.members.len() as f32;
        let scored = pieces.into_iter().map(|piece| match piece {
            Piece::Window { clip, start, .. } => Piece::Window {
                clip,
                start,
                content: windows.next().into_iter().flatten().map(mean).collect(),
            },
            Piece::End { clip, outcome } => Piece::End { clip, outcome },
        });
        Ok(scored.collect())
    }
}
