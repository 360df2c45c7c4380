//! The windower against a recording that is cut whole, and the stitcher on scores whose mean is known.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedcoord_audio::{Info, Stitcher, Windower, Windowing, load};
use sedcoord_sweep::{Geometry, Settings};

#[test]
fn scoring_windows_overlap_by_half_and_start_on_frames() {
    let windowing = Windowing::for_evaluation(&Settings::default());
    let starts = |frames| {
        Vec::from_iter(
            windowing.starts(Info { sample_rate: 16_000, frames }).map(|start| start as f64 / 1024.0),
        )
    };
    assert_eq!(starts(1), [0.0]);
    assert_eq!(starts(161_600), [0.0]);
    assert_eq!(starts(161_601), [0.0, 1.0]);
    assert_eq!(starts(400_000), [0.0, 78.0, 156.0, 234.0]);
    assert_eq!(starts(416_000), [0.0, 78.0, 156.0, 234.0, 250.0]);
}

#[test]
fn each_window_counts_most_in_its_middle_and_the_last_frame_ends_with_the_audio() {
    let geometry = Geometry {
        sample_rate: 10,
        samples: 40,
        hop: 10,
        input_frames: 5,
        time_pooling: 1,
        output_frames: 4,
    };
    let mut stitcher = Stitcher::new(geometry, 1);
    stitcher.add(0, &[0.0; 4]);
    stitcher.add(20, &[0.75; 4]);
    let early = stitcher.take_settled();
    let rest = stitcher.finish(Info { sample_rate: 10, frames: 65 }, true);
    assert_eq!((early.edges, early.values), (vec![0.0, 1.0, 2.0], vec![0.0, 0.0]));
    assert_eq!((rest.edges, rest.values), (vec![2.0, 3.0, 4.0, 5.0, 6.5], vec![0.25, 0.5, 0.75, 0.75]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn streamed_windows_are_those_of_the_whole_recording(
        // Many lengths are close to a whole number of windows, where the rules change.
        windows in prop_oneof![0.001..9.0, (1..5u8, -0.02..0.02).prop_map(|(whole, part)| f64::from(whole) + part)],
        clip_seconds in 0.25..0.8,
        file_rate in prop_oneof![Just(8000u32), Just(16_000), Just(22_050)],
        overlap in prop::option::of(0.0..=0.9),
        is_planned: bool,
    ) {
        let info = Info { sample_rate: file_rate, frames: (windows * clip_seconds * f64::from(file_rate)) as u64 + 1 };
        let file = tempfile::NamedTempFile::new().unwrap();
        let spec = hound::WavSpec { channels: 1, sample_rate: file_rate, bits_per_sample: 16, sample_format: hound::SampleFormat::Int };
        let mut writer = hound::WavWriter::create(&file, spec).unwrap();
        (0..info.frames).for_each(|index| writer.write_sample((index * index) as i16).unwrap());
        writer.finalize().unwrap();

        let mut settings = Settings::default();
        settings.features.clip_seconds = clip_seconds;
        let windowing = match overlap {
            Some(overlap) => Windowing::for_scoring(&settings.features, &settings.geometry(), overlap),
            None => Windowing::for_training(&settings.features),
        };
        let rates = [16_000, 32_000];
        let wholes = rates.map(|rate| load(file.path(), rate).unwrap());
        let mut windower = Windower::open(file.path(), windowing, &rates).unwrap();
        if is_planned {
            windower = windower.planned_for(info);
        }
        for start in windowing.starts(info) {
            let window = windower.next_window().unwrap().unwrap();
            prop_assert_eq!(window.start, start);
            for ((rate, whole), waveform) in rates.into_iter().zip(&wholes).zip(window.waveforms) {
                let padded = whole[start * rate as usize / 16_000..].iter().copied().chain(std::iter::repeat(0.0));
                prop_assert!(padded.take(settings.features.samples_at(rate)).eq(waveform));
            }
        }
        prop_assert_eq!((windower.next_window().unwrap(), windower.info()), (None, info));
    }
}
