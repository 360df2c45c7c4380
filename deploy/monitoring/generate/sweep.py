"""The Sweep dashboard.

Every query takes `max` over the labels that it does not show. That drops `instance`, so that a line carries
on unbroken when another coordinator takes over.
"""

from grafana import Json, Query, bars, dashboard, lines, scatter, stat, table, variable

SWEEP = 'namespace="$namespace", sweep="$sweep"'
TESTED = f'{SWEEP}, test_set="$test_set", network="$network"'
ENERGY = f"max by (phase, source) (sedcoord_energy_joules_total{{{SWEEP}}})"
RANKING = "Ranked on validation data; the scores are those of the test set."


def score(metric: str, scenario: int, by: str) -> str:
    return f'max by ({by}) (sedcoord_{metric}{{{TESTED}, scenario="{scenario}"}})'


def of_trial(metric: str, rows: str, labels: str = "") -> str:
    """A trial's figure, for each of `rows`. `labels` are those of the figure's own to keep."""
    figure = f"max by (variant, trial{labels and ', '}{labels}) (sedcoord_{metric}{{{SWEEP}}})"
    return f"{rows} * on (variant, trial) group_left ({labels}) {figure}"


def leaderboard(title: str, description: str, prefix: str, labels: list[str]) -> Json:
    by = ", ".join(labels)
    rows = f"group by ({by}) (sedcoord_{prefix}psds{{{TESTED}}})"
    scores = [
        Query(score(prefix + metric, scenario, by), f"{name} {scenario}", decimals=3)
        for metric, name in [("psds", "PSDS"), ("ew_psds", "EW-PSDS")]
        for scenario in (1, 2)
    ]
    energy = Query(of_trial("inference_joules", rows, "source"), "Energy a clip", "joule")
    missing = f'max by (variant, trial) (sedcoord_missing_clips{{{SWEEP}, test_set="$test_set"}})'
    left_out = Query(f"{rows} * on (variant, trial) group_left () {missing}", "Missing clips")
    rank = Query(of_trial("trial_rank", rows), "Rank")
    return table(title, f"{description} {RANKING}", [*labels, "source"], [rank, *scores, energy, left_out])


def against_energy(scenario: int) -> Json:
    by = "variant, trial"
    psds = score("variant_psds", scenario, by)
    joules = f"max by ({by}, source) (sedcoord_inference_joules{{{SWEEP}}}) and on ({by}) {psds}"
    return scatter(
        f"PSDS {scenario} against energy",
        "Each variant's best trial. Up and to the left is better.",
        ["variant", "source"],
        Query(joules, "Inference energy a clip", "joule"),
        Query(psds, f"PSDS {scenario}", decimals=3),
    )


def by_task(metric: str, unit: str = "none") -> Query:
    return Query(f"max by (task) (sedcoord_task_{metric}{{{SWEEP}}})", "{{task}}", unit)


def build() -> Json:
    variables = [
        variable("sweep", 'sedcoord_jobs{namespace="$namespace"}'),
        variable("test_set", f"sedcoord_psds{{{SWEEP}}}"),
        variable("network", f"sedcoord_psds{{{SWEEP}}}"),
    ]
    jobs = stat("Jobs", "By state.", Query(f"max by (state) (sedcoord_jobs{{{SWEEP}}})", "{{state}}"))
    spent = stat(
        "Energy so far",
        "Of all attempts. Sources cannot be compared, so they are never added up.",
        Query(f"sum by (source) ({ENERGY}) / 3600", "{{source}}", "watth"),
    )
    variants = leaderboard(
        "Leaderboard", "Each variant's best trial, as means over seeds.", "variant_", ["variant", "trial"]
    )
    leading = leaderboard("Leading jobs", "The jobs of the best trials.", "", ["variant", "trial", "seed"])
    loss = lines("Loss", "Of the jobs that are training.", by_task("loss"))
    objective = lines(
        "Validation", "The best objective so far of each job in training.", by_task("objective")
    )
    progress = bars("Progress", "Of each task's current phase.", by_task("progress_ratio", "percentunit"), 1)
    phase = "{{phase}} ({{source}})"
    energy = bars("Energy by phase", "Of all attempts.", Query(f"sort_desc({ENERGY})", phase, "joule"))
    rate = f"max by (phase, source) (rate(sedcoord_energy_joules_total{{{SWEEP}}}[$__rate_interval])) > 0"
    power = lines("Power by phase", "Of all the sweep's devices together.", Query(rate, phase, "watt"))
    rows = [
        (4, [jobs, spent]),
        (8, [variants]),
        (9, [against_energy(1), against_energy(2)]),
        (9, [loss, objective, progress]),
        (9, [energy, power]),
        (10, [leading]),
    ]
    return dashboard("Sweep", variables, rows)
