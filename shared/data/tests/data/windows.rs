//! Windows, their targets, and their scores joined up again.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedcoord_audio::Windowing;
use sedcoord_data::{Digest, Event, Recording, Set};
use sedcoord_sweep::{Features, Settings};

fn recording(frames: u64, sample_rate: u32, events: Vec<Event>) -> Recording {
    let (name, path) = Default::default();
    Recording {
        name,
        path,
        digest: Digest([0; 32]),
        sound: None,
        sample_rate,
        frames,
        stated_seconds: None,
        events,
        soft_tags: Vec::new(),
        tags: Vec::new(),
    }
}

#[test]
fn long_recordings_make_windows_that_end_with_them() {
    let starts = |frames, rate| {
        Vec::from_iter(recording(frames, rate, Vec::new()).window_starts(&Features::default()))
    };
    assert_eq!(starts(1, 16_000), [0]);
    assert_eq!(starts(160_080, 16_000), [0]);
    assert_eq!(starts(441_001, 44_100), [0]);
    assert_eq!(starts(176_000, 16_000), [0, 16_000]);
    assert_eq!(starts(320_080, 16_000), [0, 160_000]);
    assert_eq!(starts(25 * 48_000, 48_000), [0, 160_000, 240_000]);
}

#[test]
fn targets_cover_the_frames_that_an_event_touches_in_each_window() {
    let events = [(0, 0.064, 0.129), (1, 9.9, 10.1), (2, 5.0, 5.0), (2, 19.99, 21.0)];
    let events =
        events.map(|(class, onset, offset)| Event { class, onset, offset, confidence: 1.0 }).to_vec();
    let set = Set { recordings: vec![recording(320_000, 16_000, events)], ..Set::default() };
    let (geometry, windows) = (Settings::default().geometry(), set.windows(&Features::default()));
    let active = |window| {
        let targets = set.strong_targets(window, &geometry, 3);
        Vec::from_iter((0..156 * 3).filter(|&at| targets[at] == 1.0).map(|at| (at / 3, at % 3)))
    };
    assert_eq!(active(windows[0]), [(1, 0), (2, 0), (154, 1), (155, 1)]);
    assert_eq!(active(windows[1]), [(0, 1), (1, 1)]);
    assert_eq!(set.weak_targets(windows[0], &geometry, 3), [1.0, 1.0, 0.0]);
    assert_eq!(set.weak_targets(windows[1], &geometry, 3), [0.0, 1.0, 1.0]);
}

#[test]
fn a_short_clips_scores_end_with_it_unless_the_padding_is_wanted() {
    let geometry = Settings::default().geometry();
    let scores = Vec::from_iter((0..156u8).map(f32::from));
    let stitch = |frames, cut| {
        let mut settings = Settings::default();
        settings.metrics.cut_at_duration = cut;
        recording(frames, 16_000, Vec::new()).stitch(&scores, &settings, 1)
    };
    assert_eq!(stitch(1600, true).edges, [0.0, 0.064, 0.1]);
    assert_eq!(stitch(1600, true).values, [0.0, 1.0]);
    assert_eq!(stitch(16, true).edges, [0.0, 0.001]);
    assert_eq!(stitch(1600, false).edges, geometry.frame_edges());
    assert_eq!(stitch(160_000, true), stitch(1600, false));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn stitched_scores_keep_their_times(frames in 1..400_000u64, clip_seconds in 0.25..3.0, hop in 100..400usize, blocks in 1..4usize) {
        let mut settings = Settings::default();
        (settings.features.clip_seconds, settings.features.hop) = (clip_seconds, hop);
        settings.model.channels.truncate(blocks);
        let (geometry, clip) = (settings.geometry(), recording(frames, 44_100, Vec::new()));
        // Each frame's score is the time at which it starts.
        let times = |start| (0..geometry.output_frames).map(move |frame| geometry.seconds(start + frame * geometry.frame_samples()) as f32);
        let scores: Vec<f32> = Windowing::for_evaluation(&settings).starts(clip.info()).flat_map(times).collect();
        let series = clip.stitch(&scores, &settings, 1);

        let frame = geometry.seconds(geometry.frame_samples());
        prop_assert_eq!(series.edges.len(), series.values.len() + 1);
        for (edges, &start) in series.edges.windows(2).zip(&series.values) {
            prop_assert!(edges[0] < edges[1] && (-1e-5..frame + 1e-5).contains(&(edges[0] - f64::from(start))));
        }
        let unscored = clip.seconds() - series.edges.last().unwrap();
        prop_assert!((0.0..frame + clip_seconds / 100.0).contains(&unscored));
    }
}
