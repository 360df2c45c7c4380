"""The Cluster dashboard."""

from grafana import Json, Query, bars, dashboard, lines, stat

HERE = 'namespace="$namespace"'


def series(metric: str, by: str) -> str:
    """`max` drops `instance`, so that a line carries on unbroken when another coordinator takes over."""
    return f"max by ({by}) (sedcoord_{metric}{{{HERE}}})"


def each(metric: str, labels: list[str], unit: str = "none", decimals: int | None = None) -> Query:
    name = " ".join("{{" + label + "}}" for label in labels)
    return Query(series(metric, ", ".join(labels)), name, unit, decimals)


def count(metric: str, label: str) -> Query:
    return each(metric, [label], decimals=0)


def build() -> Json:
    firing = f'count by (alertname) (ALERTS{{alertname=~"Sedcoord.+", alertstate="firing", {HERE}}})'
    quiet = 'label_replace(vector(0), "alertname", "firing", "", "")'
    overview = [
        stat("Alerts", "Those that are firing.", Query(f"{firing} or on () {quiet}", "{{alertname}}")),
        stat("Workers", "One that is away keeps its tasks until its lease ends.", count("workers", "state")),
        stat("Devices", "GPUs and CPU slots.", count("devices", "state")),
    ]
    mean_wait = (
        f"{series('queue_wait_seconds_sum', 'sweep')} / ({series('queue_wait_seconds_count', 'sweep')} > 0)"
    )
    queue = [
        lines("Queue depth", "Tasks that wait for a device.", count("queued_tasks", "sweep")),
        lines("Longest wait", "Of the tasks that wait now.", each("longest_wait_seconds", ["sweep"], "s")),
        bars("Mean wait", "From being queued to starting.", Query(mean_wait, "{{sweep}}", "s")),
    ]
    spent = f"sum by (sweep, source) ({series('energy_joules_total', 'sweep, phase, source')}) / 3600"
    device = ["worker", "device"]
    energy = [
        lines("Power by device", "While it runs a task.", each("power_watts", [*device, "source"], "watt")),
        bars("Energy by sweep", "Of all attempts.", Query(spent, "{{sweep}} ({{source}})", "watth")),
        lines("Meters", "1 while a device's meter works, 0 if it has failed.", each("meter_working", device)),
    ]
    ended = f"sum by (outcome) ({series('attempts_total', 'sweep, outcome')})"
    faults = [
        lines("Attempts", "How many have ended in each way.", Query(ended, "{{outcome}}", decimals=0)),
        lines("Retries", "Attempts after a task's first.", count("retries_total", "sweep")),
        lines(
            "Time without progress",
            "Of the task that has been silent longest.",
            each("task_silence_seconds", ["sweep"], "s"),
        ),
    ]
    history = [
        lines("Leadership", "1 for the coordinator that leads.", count("leader", "instance")),
        lines("Running tasks", "By the sweep that wants them.", count("running_tasks", "sweep")),
        lines("Workers lost", "Since the leader took over.", count("workers_lost_total", "instance")),
    ]
    return dashboard("Cluster", [], [(4, overview), (8, queue), (8, energy), (8, faults), (8, history)])
