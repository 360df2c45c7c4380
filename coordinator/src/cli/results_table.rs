//! The results as text: what each trial cost, then what it scored on each test set.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::search_notes;
use crate::planner::{Job, Plan};
use crate::results::{Inference, JobNotes, Results, Spread, TrialSummary};
use crate::status::State;
use crate::table::{printable, table};

const UNKNOWN: &str = "-";
/// A job that spends less of its steps' time on reading is not held back by it.
const NOTABLE_READING_SHARE: f64 = 0.1;

pub(super) fn render(results: &Results) -> String {
    let Results { name, state, summary, .. } = results;
    let size = format!("{}, {}", count(summary.len(), "trial"), count(results.job_count(), "job"));
    let title =
        format!("{name}: {} ({size}), {} in all", state.name(), energy_by_source(&results.total_joules));
    let mut parts = vec![printable(&title), cost_table(results)];
    let sets: BTreeSet<&String> = summary.iter().flat_map(|trial| trial.tests.keys()).collect();
    parts.extend(sets.into_iter().map(|set| score_table(summary, set)));
    parts.push(notes(results).iter().map(|note| printable(note)).collect::<Vec<_>>().join("\n"));
    parts.join("\n\n")
}

/// The jobs of a sweep that has not run.
pub(super) fn planned(plan: &Plan) -> String {
    let row = |job: &Job| {
        let trial = plan.trial(job);
        vec![
            plan.job_id(job),
            trial.variant.clone(),
            params(&trial.params),
            trial.number.to_string(),
            job.seed.to_string(),
        ]
    };
    let jobs = table(["Job", "Variant", "Parameters", "Trial", "Seed"], 3, plan.jobs().iter().map(row));
    let size =
        format!("{}, {}", count(plan.sweep().trials().len(), "trial"), count(plan.jobs().len(), "job"));
    match plan.trials_to_come() {
        0 => format!("{jobs}\n\n{size}"),
        more => format!("{jobs}\n\n{size}; TPE chooses up to {more} more trials as results arrive"),
    }
}

fn cost_table(results: &Results) -> String {
    let has_front = results.summary.iter().filter(|trial| trial.on_front.is_some()).count() > 1;
    let names_power = states_several_powers(results);
    let row = |trial: &TrialSummary| {
        let inference = trial.inference.as_ref();
        let cells = [
            match trial.rank {
                Some(rank) if has_front && trial.on_front == Some(true) => Some(format!("{rank} *")),
                Some(rank) => Some(rank.to_string()),
                None if trial.state == State::Succeeded => None,
                None => Some(trial.state.name().into()),
            },
            Some(trial_name(trial)),
            Some(format!("{}/{}", trial.succeeded, trial.seeds)),
            trial.score.or(trial.objective).map(spread).or_else(|| at_rung(trial)),
            training_energy(trial),
            inference.and_then(|inference| inference.joules_per_clip).map(|joules| with_prefix(joules, "J")),
            inference.and_then(weight),
            inference.map(|inference| with_prefix(inference.macs_per_clip as f64, "")),
            energy_sources(trial, names_power),
        ];
        cells.map(|cell| cell.unwrap_or(UNKNOWN.into())).to_vec()
    };
    let header = [
        "Rank",
        "Trial",
        "Seeds",
        "Validation",
        "Training",
        "Inference/clip",
        "Baseline/this",
        "MACs/clip",
        "Energy source",
    ];
    table(header, 2, results.summary.iter().map(row))
}

/// Whether the trials' estimates assume different powers, so that a table must say which is whose.
pub(super) fn states_several_powers(results: &Results) -> bool {
    BTreeSet::from_iter(results.summary.iter().flat_map(|trial| &trial.stated_power)).len() > 1
}

/// The meters of the trial's training and of its inference.
pub(super) fn energy_sources(trial: &TrialSummary, names_power: bool) -> Option<String> {
    let inference = trial.inference.as_ref().map(|inference| &*inference.source);
    let sources = BTreeSet::from_iter(trial.energy_source.as_deref().into_iter().chain(inference));
    let power = trial.stated_power.as_ref().filter(|_| names_power).map(|power| format!(" ({power})"));
    (!sources.is_empty()).then(|| Vec::from_iter(sources).join(", ") + &power.unwrap_or_default())
}

/// The mean for a job, which says so if it leaves out seeds that have succeeded.
pub(super) fn training_energy(trial: &TrialSummary) -> Option<String> {
    let Spread { mean, count, .. } = trial.train_joules?;
    let seeds = (count < trial.succeeded).then(|| format!(" ({count}/{} seeds)", trial.seeds));
    Some(with_prefix(mean, "J") + &seeds.unwrap_or_default())
}

pub(super) fn at_rung(trial: &TrialSummary) -> Option<String> {
    let score = spread(Spread::of(trial.pruned_with_score)?);
    Some(format!("{score} by epoch {}", trial.pruned_at_epoch?))
}

pub(super) fn weight(inference: &Inference) -> Option<String> {
    let uncertainty = inference.ratio_uncertainty.filter(|half_width| *half_width > 0.0);
    let (weight, decimals) = inference.weight().map(|weight| (weight, decimals(weight) - 1))?;
    let uncertainty = uncertainty.map(|half_width| format!(" ±{half_width:.decimals$}")).unwrap_or_default();
    Some(format!("{weight:.decimals$}{uncertainty}"))
}

fn score_table(summary: &[TrialSummary], set: &str) -> String {
    let mut rows = Vec::new();
    let lacks_clips = summary.iter().any(|trial| trial.missing_clips.contains_key(set));
    for trial in summary {
        let missing = lacks_clips.then(|| trial.missing_clips.get(set).unwrap_or(&0).to_string());
        let mut name = trial_name(trial);
        let networks = trial.tests.get(set).into_iter().flat_map(|networks| networks.named());
        for (network, scores) in networks.filter(|(_, scores)| scores.is_scored()) {
            let tuned = scores.tuned();
            for (network, scores) in [(network.to_owned(), scores)]
                .into_iter()
                .chain(tuned.map(|t| (format!("{network}, tuned"), t)))
            {
                let keys = ["psds1", "psds2", "ew_psds1", "ew_psds2", "intersection_f1", "collar_f1"];
                let cells = keys.map(|key| scores.score(key).map_or(UNKNOWN.into(), spread));
                let network = match scores.score("psds1") {
                    Some(Spread { count, .. }) if count < trial.seeds => {
                        format!("{network} ({count}/{} seeds)", trial.seeds)
                    }
                    _ => network,
                };
                rows.push(
                    [std::mem::take(&mut name), network]
                        .into_iter()
                        .chain(cells)
                        .chain(missing.clone())
                        .collect(),
                );
            }
        }
    }
    if rows.is_empty() {
        return printable(&format!("{set}: no scores (it has no labels, or no job has been tested on it)"));
    }
    let title = printable(&format!("On {set}"));
    let header =
        [&title, "Network", "PSDS 1", "PSDS 2", "EW-PSDS 1", "EW-PSDS 2", "Intersection F1", "Collar F1"];
    table(header.into_iter().chain(lacks_clips.then_some("Missing clips")), 2, rows)
}

pub(super) fn notes(results: &Results) -> Vec<String> {
    let (jobs, ranked_by) = (results.job_notes(), &results.ranked_by);
    let mut notes = vec![format!(
        "Ranked on validation data ({ranked_by}). Scores are means over seeds. EW-PSDS = PSDS × Baseline/this."
    )];
    let inferences = || results.summary.iter().flat_map(|trial| &trial.inference);
    if inferences().any(|inference| inference.ratio_uncertainty > Some(0.0)) {
        notes.push(
            "A score's ± is the deviation over seeds. The meter's ±, as in Baseline/this, is half of its 95% interval."
                .into(),
        );
    }
    notes.extend(search_notes::of(results));
    if results.revision > 1 {
        notes.push(format!("This is revision {}; --revision gives the earlier ones.", results.revision));
    }
    if !results.extraction_joules.is_empty() {
        let joules = energy_by_source(&results.extraction_joules);
        notes.push(match results.extraction_caveats.values().next() {
            Some(caveat) => format!("The energy of extracting embeddings is unknown, since {caveat}."),
            None => format!(
                "Extracting embeddings took {joules}. Jobs share them, so it is in no job's training energy."
            ),
        });
    }
    if let Some(reading) =
        jobs.slowest_reader.as_ref().filter(|reading| reading.share >= NOTABLE_READING_SHARE)
    {
        notes.push(format!(
            "Reading from the cache took up to {:.0}% of the training steps' time ({}).",
            100.0 * reading.share,
            reading.job
        ));
    }
    let cautions = [
        (jobs.estimated, "Estimated energy is CPU time × a stated power, not a measurement."),
        (
            inferences().any(|inference| inference.disturbed),
            "Another process used the device while inference was metered, so there is no EW-PSDS; submit again to meter afresh.",
        ),
        (
            jobs.disturbed,
            "Another process used some jobs' devices, so those jobs have no energy figure; the sweep's total includes its energy.",
        ),
        (jobs.integrated_power, "A GPU has no energy counter, so readings of its power were added up."),
        (jobs.mixed_sources, "Some jobs were metered by two sources; --json lists them apart."),
    ];
    notes.extend(cautions.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()));
    if jobs.stated_powers.len() > 1 {
        notes.push(format!(
            "The workers stated different powers ({}), so a job or a trial that mixes them has no energy figure. \
             Give them all the same --cpu-watts.",
            Vec::from_iter(jobs.stated_powers.iter().map(String::as_str)).join("; ")
        ));
    }
    notes.extend(jobs.faults.iter().map(|fault| format!("Some jobs have no energy figure: {fault}.")));
    notes.extend(footprint(results, &jobs));
    notes.extend(jobs.fallbacks.iter().map(|reason| format!("The tuned path was not used: {reason}")));
    notes.extend(results.warnings.iter().map(|warning| format!("Warning: {warning}")));
    notes.extend(jobs.errors.iter().map(|error| format!("Failed: {error}")));
    if jobs.unlisted_errors > 0 {
        notes.push(format!("{} more failed; --json lists them all.", jobs.unlisted_errors));
    }
    notes
}

/// The totals in other units, and the idle power that is part of them.
fn footprint(results: &Results, jobs: &JobNotes) -> Vec<String> {
    let total = |(source, kwh): (&String, &f64)| {
        let co2 = results.total_co2_kg.as_ref().and_then(|by_source| by_source.get(source));
        let co2 = co2.map(|kg| format!(", {} of CO2", with_prefix(kg * 1e3, "g"))).unwrap_or_default();
        format!("In all ({source}): {}{co2}.", with_prefix(kwh * 1e3, "Wh"))
    };
    let idle = jobs.devices.iter().flat_map(|(model, used)| {
        used.idle_watts.iter().map(move |(devices, watts)| {
            format!("Idle power, which is included: {} for {devices} × {model}.", with_prefix(*watts, "W"))
        })
    });
    results.total_kwh.iter().rev().map(total).chain(idle).collect()
}

pub(super) fn trial_name(trial: &TrialSummary) -> String {
    match params(&trial.params) {
        params if params.is_empty() => trial.variant.clone(),
        params => format!("{}-t{} {params}", trial.variant, trial.trial),
    }
}

pub(super) fn params(params: &BTreeMap<String, Value>) -> String {
    params.iter().map(|(key, value)| format!("{key}={}", parameter(value))).collect::<Vec<_>>().join(" ")
}

/// A number drawn from a range is cut to four digits.
pub(super) fn parameter(value: &Value) -> String {
    let short = value
        .as_f64()
        .filter(|_| value.is_f64())
        .and_then(|number| format!("{number:.3e}").parse::<f64>().ok());
    short
        .map(Value::from)
        .filter(|short| short.to_string().len() + 4 < value.to_string().len())
        .as_ref()
        .unwrap_or(value)
        .to_string()
}

/// Such as "0.412 ±0.010", or for an energy-weighted score "1.236 ±0.030 (meter ±0.037)".
pub(super) fn spread(spread: Spread) -> String {
    let Spread { mean, deviation, .. } = spread;
    let decimals = decimals(10.0 * mean);
    let deviation = deviation.map(|deviation| format!(" ±{deviation:.decimals$}")).unwrap_or_default();
    let meter = meter_uncertainty(spread).map(|half_width| format!(" (meter ±{half_width:.decimals$})"));
    format!("{mean:.decimals$}{deviation}{}", meter.unwrap_or_default())
}

/// `None` for a score that the meter has no part in, or whose ratio is exact, as the baseline's is.
pub(super) fn meter_uncertainty(spread: Spread) -> Option<f64> {
    spread.uncertainty.filter(|half_width| *half_width > 0.0)
}

/// Three, or as many as show three significant digits. A large extractor's EW-PSDS can be well under 0.01.
pub(super) fn decimals(value: f64) -> usize {
    if value > 0.0 { (2.0 - value.log10().floor()).clamp(3.0, 15.0) as usize } else { 3 }
}

/// Such as "1.20 MJ (nvml) + 35.0 J (estimated)".
pub(super) fn energy_by_source(joules: &BTreeMap<String, f64>) -> String {
    let parts =
        joules.iter().rev().map(|(source, joules)| format!("{} ({source})", with_prefix(*joules, "J")));
    parts.reduce(|left, right| format!("{left} + {right}")).unwrap_or("no energy measured".into())
}

pub(super) fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Three significant digits, with an SI prefix.
pub(super) fn with_prefix(value: f64, unit: &str) -> String {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""), (1e-3, "m"), (1e-6, "µ")];
    let (scale, prefix) = prefixes.into_iter().find(|(scale, _)| rounded >= *scale).unwrap_or((1.0, ""));
    let decimals = [100.0, 10.0].iter().filter(|limit| rounded / scale < **limit).count();
    format!("{:.decimals$} {prefix}{unit}", rounded / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_keep_three_digits() {
        let printed =
            [0.0, 0.004_321, 7.0, 12.34, 999.6, 123_456.0, 3.6e6].map(|joules| with_prefix(joules, "J"));
        assert_eq!(printed, ["0.00 J", "4.32 mJ", "7.00 J", "12.3 J", "1.00 kJ", "123 kJ", "3.60 MJ"]);
    }
}
