//! The report as tables for a terminal.

use sedcoord_metrics::{Metric, Metrics, MicroF1, Scores};

use super::report::{Best, Comparison, Report};
use crate::table::table;

pub(super) fn render(report: &Report) -> String {
    let mut tables = vec![scores_table(report)];
    tables.extend(report.best_thresholds.as_ref().map(|best| best_table(&report.scores, best)));
    tables.extend(report.comparison.as_ref().map(|comparison| comparison_table(&report.scores, comparison)));
    tables.join("\n\n")
}

fn number(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.4}"))
}

/// A row with a name and a cell for each metric that `values` has.
fn row<T>(name: &str, values: &Metrics<T>, cell: impl Fn(Metric, &T) -> String) -> Vec<String> {
    let cells = Metric::ALL.into_iter().filter_map(|metric| Some(cell(metric, values.get(metric)?)));
    [name.to_owned()].into_iter().chain(cells).collect()
}

fn scores_table(report: &Report) -> String {
    let Scores { overall, micro, per_class } = &report.scores;
    let line = |name: &str, values: &Metrics<f64>| {
        row(name, overall, |metric, _| number(values.get(metric).copied()))
    };

    let mut rows: Vec<_> = per_class.iter().map(|(class, scores)| line(class, scores)).collect();
    rows.extend([vec![String::new()], line("Overall", overall)]);
    if let Some(intervals) = &report.intervals {
        rows.push(line("  5th percentile", &intervals.and_then(|interval| Some(interval.p5))));
        rows.push(line("  95th percentile", &intervals.and_then(|interval| Some(interval.p95))));
    }
    if *micro != MicroF1::default() {
        let MicroF1 { intersection_f1, collar_f1, segment_f1 } = *micro;
        rows.push(line("Micro", &Metrics { intersection_f1, collar_f1, segment_f1, ..Metrics::default() }));
    }
    table(row("Class", overall, |metric, _| metric.heading().into()), 1, rows)
}

fn best_table(scores: &Scores, best: &Metrics<Best>) -> String {
    let of_class = |class: &String| {
        row(class, best, |_, best| {
            let best = &best.per_class[class];
            match best.best.threshold {
                Some(threshold) => format!("{} above {threshold:.4}", number(best.f1)),
                None => number(best.f1),
            }
        })
    };
    let totals = [
        vec![String::new()],
        row("Overall", best, |_, best| number(best.macro_f1)),
        row("Micro", best, |_, best| number(best.micro_f1)),
    ];
    let header = row("At the best thresholds", best, |metric, _| metric.heading().into());
    table(header, 1, scores.per_class.keys().map(of_class).chain(totals))
}

fn comparison_table(scores: &Scores, comparison: &Comparison) -> String {
    let header = ["Comparison", "This", "Against", "Gain", "90% interval", "Better in", "Verdict"];
    let rows = Metric::ALL.into_iter().filter_map(|metric| {
        let gain = comparison.gain.get(metric)?;
        let verdict = match gain.is_clear() {
            true if gain.interval.p5 > 0.0 => "better",
            true => "worse",
            false => "within noise",
        };
        Some(vec![
            metric.heading().into(),
            number(scores.overall.get(metric).copied()),
            number(comparison.against.overall.get(metric).copied()),
            format!("{:+.4}", gain.value),
            format!("{:+.4} to {:+.4}", gain.interval.p5, gain.interval.p95),
            format!("{:.0}%", 100.0 * gain.share_better),
            verdict.into(),
        ])
    });
    table(header, 1, rows)
}
