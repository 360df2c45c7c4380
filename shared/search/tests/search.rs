//! What the samplers and the ladder promise.

use std::collections::BTreeSet;

use proptest::prelude::*;
use sedcoord_search::{Dimension, Ladder, Outcome, Past, Point, Space, rungs, suggest};

const UNIT: Dimension = Dimension::Real { low: 0.0, high: 1.0, log: false };

fn search(space: &Space, seed: u64, trials: usize, mut run: impl FnMut(&Point) -> Outcome) -> Vec<Past> {
    let mut history = Vec::new();
    while let Some(point) = suggest(space, seed, &history, |_| true).filter(|_| history.len() < trials) {
        history.push(Past { outcome: run(&point), point });
    }
    history
}

fn bowl(point: &Point) -> f64 {
    -point.iter().map(|value| (value - 0.3).powi(2)).sum::<f64>()
}

#[test]
fn the_sequence_puts_one_point_in_every_cell() {
    let space = Space::new(vec![UNIT, Dimension::Real { low: 1.0, high: 256.0, log: true }]);
    let cells = space.spread(5).take(64).map(|point| ((point[0] * 8.0) as u8, point[1].log2() as u8));
    assert_eq!(BTreeSet::from_iter(cells).len(), 64);
}

#[test]
fn tpe_comes_far_closer_than_the_sequence() {
    let space = Space::new(vec![UNIT; 4]);
    let best = |points: Vec<Point>| points.iter().map(bowl).fold(f64::MIN, f64::max);
    let (mut tpe, mut spread) = (0.0, 0.0);
    for seed in 0..10 {
        let history = search(&space, seed, 60, |point| Outcome::Finished(bowl(point)));
        tpe -= best(history.into_iter().map(|past| past.point).collect());
        spread -= best(space.spread(seed).take(60).collect());
    }
    assert!(tpe < spread / 10.0, "{tpe} {spread}");
}

#[test]
fn it_keeps_away_from_failures_and_from_trials_that_were_pruned_first() {
    let run = |point: &Point| match point[0] {
        0.6.. => Outcome::Failed,
        // Scores from different rungs are not compared.
        0.4.. => Outcome::Pruned { rung: 0, score: 9.0 },
        _ => Outcome::Finished(bowl(point)),
    };
    let later = (0..10).flat_map(|seed| search(&Space::new(vec![UNIT; 2]), seed, 40, run).split_off(10));
    assert!(later.filter(|past| past.point[0] >= 0.4).count() < 60);
}

#[test]
fn while_all_scores_tie_it_goes_on_exploring() {
    let space = Space::new(vec![UNIT; 2]);
    let points = search(&space, 1, 20, |_| Outcome::Finished(0.0)).into_iter().map(|past| past.point);
    assert!(points.eq(space.spread(1).take(20)));
}

#[test]
fn trials_that_run_together_keep_apart() {
    let space = Space::new(vec![UNIT; 2]);
    let crowding = |outcome| {
        let nearest = |seed| {
            let mut history = search(&space, seed, 15, |point| Outcome::Finished(bowl(point)));
            for _ in 0..6 {
                history.push(Past { point: suggest(&space, seed, &history, |_| true).unwrap(), outcome });
            }
            let pairs = (15..21).flat_map(|a| (15..a).map(move |b| [a, b]));
            let distances = pairs
                .map(|pair| pair.map(|at| &history[at].point))
                .map(|[a, b]| (a[0] - b[0]).hypot(a[1] - b[1]));
            distances.fold(f64::MAX, f64::min)
        };
        (0..30).map(nearest).sum::<f64>()
    };
    assert!(crowding(Outcome::Running) > 1.3 * crowding(Outcome::Unknown));
}

#[test]
fn rungs_divide_the_rest_evenly() {
    let percent = |first| Vec::from_iter(rungs(first, 3.0).iter().map(|share| (share * 100.0).round() as u8));
    assert_eq!(percent(1.0 / 9.0), [11, 16, 23, 33, 48, 69]);
    assert_eq!(percent(0.25), [25, 31, 40, 50, 63, 79]);
    assert!(percent(1.0).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(32) })]

    #[test]
    fn a_finite_space_is_used_up_without_a_repeat(seed: u64, high in 1..9i64, log: bool, choices in 1..5usize) {
        let space = Space::new(vec![Dimension::Integer { low: 1, high, log }, Dimension::Choice(choices)]);
        let mut random = fastrand::Rng::with_seed(seed);
        let outcomes = [Outcome::Running, Outcome::Failed, Outcome::Unknown, Outcome::Finished(f64::NAN), Outcome::Finished(1.0), Outcome::Finished(2.0)];
        let mut points = Vec::from_iter(search(&space, seed, 99, |_| outcomes[random.usize(..6)]).into_iter().map(|past| past.point));
        points.sort_by(|a, b| a.partial_cmp(b).unwrap());
        let all = (1..=high).flat_map(|number| (0..choices).map(move |choice| vec![number as f64, choice as f64]));
        prop_assert_eq!(points, Vec::from_iter(all));
    }

    #[test]
    fn the_ladder_agrees_with_counting(updates in prop::collection::vec((0..8usize, prop::collection::vec(0..5u8, 0..6)), 1..40)) {
        let (mut ladder, mut trials) = (Ladder::new(3.0), vec![Vec::new(); 8]);
        for (trial, scores) in updates {
            let scores = Vec::from_iter(scores.into_iter().map(f64::from));
            ladder.update(trial, &std::mem::replace(&mut trials[trial], scores.clone()), &scores);
            for (number, own) in trials.iter().enumerate() {
                let behind = own.last().is_some_and(|score| {
                    let rivals = Vec::from_iter((0..8).filter_map(|rival| Some((rival, trials[rival].get(own.len() - 1)?))));
                    let is_ahead = |(rival, other): &&(usize, &f64)| *other > score || *other == score && *score > 0.0 && *rival < number;
                    rivals.iter().filter(is_ahead).count() * if own.len() > 3 { 9 } else { 3 }
                        >= trials.iter().filter(|scores| !scores.is_empty()).count()
                });
                prop_assert_eq!(ladder.is_behind(number, own), behind);
            }
        }
    }
}
