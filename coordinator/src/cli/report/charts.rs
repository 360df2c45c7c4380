//! The plots: quality against energy, PSD-ROC and training curves.

use maud::{Markup, html};
use sedcoord_sweep::Network;

use super::gather::{Epoch, PLOTTED_TRIALS, Report, Trial, short_name};
use super::plot::{Axis, Plot, staircase};
use crate::cli::results_table::{trial_name, weight};
use crate::results::{Tradeoff, front};

/// The best trials, and as many on the front, that a plot of all trials shows.
pub const SCATTERED_TRIALS: usize = 500;
const CURVE_POINTS: usize = 200;
const PSDS: [(&str, &str); 2] = [("psds1", "PSDS 1"), ("psds2", "PSDS 2")];

/// The class that gives the trial at `place` its colour.
pub fn colour(place: usize) -> String {
    format!("c{}", place.min(PLOTTED_TRIALS))
}

pub fn swatch(trial: &Trial) -> Markup {
    html! { i class={"swatch " (colour(trial.place))} {} }
}

pub fn legend(report: &Report) -> Markup {
    html! { ul.legend { @for trial in report.plotted() { li { (swatch(trial)) (short_name(trial.summary)) } } } }
}

/// On validation data, since a front is a choice. Energy is relative to the baseline's, since only that ratio can be
/// compared between meter tasks.
pub fn against_energy(report: &Report, network: Network) -> Markup {
    let summary = &report.results.summary;
    let figure = |(key, name): (&str, &'static str)| {
        let ranked = summary.iter().enumerate().filter(|(_, trial)| trial.rank.is_some());
        let metered = ranked.filter_map(|(place, trial)| {
            let score = trial.validation.named()[network as usize].1.score(key)?.mean;
            Some((place, Tradeoff::of(trial.inference.as_ref()?, score)?))
        });
        let (places, tradeoffs): (Vec<_>, Vec<_>) = metered.unzip();
        let points = Vec::from_iter(tradeoffs.iter().map(|trial| (trial.ratio.recip(), trial.score)));
        let is_on = front(&tradeoffs);
        let leading = Vec::from_iter((0..points.len()).filter(|&index| is_on[index]).take(SCATTERED_TRIALS));
        let others = (0..points.len()).filter(|&index| !is_on[index]).take(SCATTERED_TRIALS);
        let mut shown = Vec::from_iter(others.chain(leading.iter().copied()));
        // The best are drawn last, and so on top.
        shown
            .sort_by_key(|&index| (is_on[index] || places[index] < PLOTTED_TRIALS, std::cmp::Reverse(index)));
        let label = |share: f64| format!("{}×", format!("{share:.1e}").parse().unwrap_or(share));
        let x = Axis::logarithmic(
            "Inference energy over the baseline's (log scale)",
            shown.iter().map(|&index| points[index].0),
            label,
        );
        let y = Axis::linear(name, shown.iter().map(|&index| points[index].1), 0.01);
        Plot::figure(&format!("Validation {name}"), x, y, |plot| {
            let mut steps = Vec::from_iter(leading.iter().map(|&index| points[index]));
            steps.sort_by(|a, b| a.0.total_cmp(&b.0));
            steps.extend(steps.last().map(|&(_, score)| (plot.right(), score)));
            html! {
                (plot.line("front", "The front", &staircase(&steps)))
                @for &index in &shown {
                    @let (place, (energy, score)) = (places[index], points[index]);
                    @let ratio = summary[place].inference.as_ref().and_then(weight).unwrap_or_default();
                    @let tip = format!("{}\n{name} {score:.3}, baseline/this {ratio}", trial_name(&summary[place]));
                    @if tradeoffs[index].uncertainty > 0.0 {
                        @let ratios = tradeoffs[index].interval();
                        (plot.error_bar(ratios.end().recip()..=ratios.start().max(0.0).recip(), score))
                    }
                    @let class = colour(place) + if is_on[index] { " leading" } else { "" };
                    (plot.dot(&class, &tip, (energy, score), if is_on[index] || place < PLOTTED_TRIALS { 5.5 } else { 3.5 }))
                }
            }
        })
    };
    html! { .pair { @for psds in PSDS { (figure(psds)) } } }
}

pub fn roc(report: &Report, set: &String, network: Network) -> Markup {
    let figure = |scenario: usize| {
        let curves =
            report.plotted().iter().map(|trial| (trial, staircase(&trial.roc(set, network, scenario))));
        let axes = [("Effective false positives per hour", 1.0), ("Effective true positive rate", 0.01)];
        lines(&format!("PSD-ROC, scenario {}", scenario + 1), axes, &Vec::from_iter(curves))
    };
    html! { .pair { (figure(0)) (figure(1)) } }
}

pub fn training(report: &Report) -> Markup {
    let figure = |title, name, value: fn(&Epoch) -> Option<f64>| {
        let thinned = |curve: &Vec<Epoch>| {
            let points = Vec::from_iter(curve.iter().filter_map(|epoch| Some((epoch.epoch, value(epoch)?))));
            let kept = points.chunks(points.len().div_ceil(CURVE_POINTS).max(1)).filter_map(|run| run.last());
            Vec::from_iter(kept.copied())
        };
        let curves = report
            .plotted()
            .iter()
            .flat_map(|trial| trial.curves.iter().map(move |curve| (trial, thinned(curve))));
        lines(title, [("Epoch", 1.0), (name, 0.01)], &Vec::from_iter(curves))
    };
    html! {
        .pair {
            (figure("Validation objective", "Objective", |epoch| epoch.objective))
            (figure("Supervised loss, strong and weak", "Loss", |epoch| Some(epoch.strong_loss? + epoch.weak_loss?)))
        }
    }
}

/// Each axis starts at 0, and comes as its title and its finest step.
fn lines(title: &str, [x, y]: [(&'static str, f64); 2], curves: &[(&Trial, Vec<(f64, f64)>)]) -> Markup {
    let points = || curves.iter().flat_map(|(_, points)| points);
    let x = Axis::linear(x.0, points().flat_map(|point| [0.0, point.0]), x.1);
    let y = Axis::linear(y.0, points().flat_map(|point| [0.0, point.1]), y.1);
    Plot::figure(title, x, y, |plot| {
        html! { @for (trial, points) in curves.iter().rev() { (plot.line(&colour(trial.place), &trial_name(trial.summary), points)) } }
    })
}
