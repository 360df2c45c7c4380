//! Networks that fuse an embedding, and the ways in which embeddings reach them.

use std::io;

use sedcoord_model::self_check::{self, RandomExamples};
use sedcoord_model::training::{Examples, Losses, Schedule, State, Trainer};
use sedcoord_model::{Alone, Crnn, EmbeddingShape, Path, RowSource, Rows, Sizes};
use sedcoord_sweep::{Fusion, Precision, Settings};
use tch::{Device, Kind, Tensor};

use crate::paths::assert_tuned_agrees;
use crate::{device, fused_sizes, small};

const EXAMPLES: usize = 12;

/// The paper's four systems, and their trainable parameters.
fn published() -> [(Sizes, usize); 4] {
    let sizes = |fusion, width, steps| Sizes {
        classes: 10,
        embedding: Some(EmbeddingShape { fusion, width, steps }),
    };
    [
        (sizes(Fusion::Global, 2048, 1), 1_407_844),
        (sizes(Fusion::Frame, 2048, 125), 9_147_236),
        (sizes(Fusion::Global, 527, 1), 1_213_156),
        (sizes(Fusion::Frame, 768, 1214), 5_215_076),
    ]
}

#[test]
fn every_fusion_agrees_on_every_path() {
    let mut settings = small(&[8, 20], 12, [37, 12]);
    (settings.augment.mixup_probability, settings.augment.mixup_embeddings) = (1.0, true);
    fused_sizes().into_iter().for_each(|sizes| assert_tuned_agrees(&settings, sizes));
}

#[test]
fn the_papers_systems_pass_the_self_check() {
    let device = device();
    for (sizes, _) in published() {
        let difference =
            self_check::run(&Settings::default(), sizes, Path::choose(Precision::Auto, device), device);
        println!("{:?}", difference.unwrap());
    }
}

#[test]
fn the_papers_systems_have_their_published_sizes() {
    let plain = Crnn::new(&Settings::default(), 10).macs();
    let joining = 157 * 128 * 128;
    let encoding = |width: u64, steps: u64| steps * 1536 * (width + 512) + 1536 * width + 1024 * 128;
    let added = [2048 * 128, encoding(2048, 125), 527 * 128, encoding(768, 1214)];
    for ((sizes, parameters), added) in published().into_iter().zip(added) {
        let network = Crnn::new(&Settings::default(), sizes);
        let weights = network.start(0, Device::Cpu);
        assert_eq!(
            network.named_parameters(&weights.parameters).map(|(_, tensor)| tensor.numel()).sum::<usize>(),
            parameters
        );
        assert_eq!(network.macs(), plain + joining + added);
    }
}

/// Half-precision rows, as the cache has them.
struct Halves(Vec<u8>);

impl RowSource for Halves {
    fn rows(&self) -> usize {
        EXAMPLES
    }

    fn read(&self, row: usize, bytes: &mut [u8]) -> io::Result<()> {
        bytes.copy_from_slice(&self.0[row * bytes.len()..][..bytes.len()]);
        Ok(())
    }
}

/// Five mixed steps, with the embeddings that `rows` makes of the random ones.
fn train(sizes: Sizes, mixup_embeddings: bool, rows: impl Fn(Halves, [usize; 2]) -> Rows<'static>) -> Losses {
    let (device, mut settings) = (device(), small(&[8, 16], 8, [24, 8]));
    (settings.train.steps_per_epoch, settings.train.lr, settings.model.dropout) = (Some(5), 0.0, 0.0);
    (settings.augment.mixup_probability, settings.augment.mixup_alpha) = (1.0, 5.0);
    settings.augment.mixup_embeddings = mixup_embeddings;
    let (network, random) = (Crnn::new(&settings, sizes), RandomExamples::new(&settings, sizes, EXAMPLES));
    let values = random
        .on(Device::Cpu)
        .embeddings
        .unwrap()
        .select(&Tensor::arange(EXAMPLES as i64, (Kind::Int64, Device::Cpu)));
    let bytes = values.to_kind(Kind::Half).view_dtype(Kind::Uint8).flatten(0, -1).try_into().unwrap();
    let size = sizes.embedding.unwrap().aligned_size(settings.geometry().output_frames);
    let examples = Examples { embeddings: Some(rows(Halves(bytes), size)), ..random.on(device) };
    let (path, state) = (Path::choose(Precision::Auto, device), State::start(&network, 0, device));
    let plans: Vec<_> = Schedule::new(&settings, 0, [4; 3]).epoch(0).collect();
    Trainer::new(&network, &settings, path, state, &examples, &Alone).run(&plans)
}

#[test]
fn streamed_embeddings_train_as_resident_ones_do_and_mixing_them_is_a_choice() {
    for sizes in fused_sizes() {
        let resident = |source, size| Rows::new(source, size, Kind::Half, device());
        let streamed = |source, size| Rows::streamed(source, size, Kind::Half, device());
        let expected = train(sizes, false, resident).strong;
        let [same, mixed] =
            [false, true].map(|mixed| (train(sizes, mixed, streamed).strong - expected).abs());
        assert!(same < 1e-5 && mixed > 10.0 * same.max(1e-6), "{sizes:?}: {same} and {mixed}");
    }
}
