"""The few kinds of Grafana panel and variable that the dashboards are made of."""

from dataclasses import dataclass
from string import ascii_uppercase

Json = dict[str, object]

# Provisioning leaves a dashboard's inputs unresolved, so the data source is a variable.
DATASOURCE: Json = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24
LEGEND: Json = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
LATEST: Json = {"calcs": ["lastNotNull"], "values": False}
PALETTE: Json = {"mode": "palette-classic"}


@dataclass(frozen=True)
class Query:
    """PromQL, with the name of its series or of its table column."""

    expression: str
    name: str
    unit: str = "none"
    decimals: int | None = None


def targets(queries: list[Query], *, instant: bool, as_table: bool = False) -> list[Json]:
    return [
        {
            "refId": letter,
            "datasource": DATASOURCE,
            "expr": query.expression,
            "legendFormat": query.name,
            "format": "table" if as_table else "time_series",
            "instant": instant,
            "range": not instant,
        }
        for letter, query in zip(ascii_uppercase, queries)
    ]


def number_format(query: Query) -> Json:
    return {"unit": query.unit} | ({} if query.decimals is None else {"decimals": query.decimals})


def panel(kind: str, title: str, description: str, query: Query, options: Json, defaults: Json) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "targets": targets([query], instant=kind != "timeseries"),
        "options": options,
        "fieldConfig": {"defaults": {"color": PALETTE} | number_format(query) | defaults, "overrides": []},
    }


def stat(title: str, description: str, query: Query) -> Json:
    options: Json = {
        "reduceOptions": LATEST,
        "orientation": "auto",
        "textMode": "value_and_name",
        "colorMode": "none",
        "graphMode": "none",
        "justifyMode": "auto",
        "wideLayout": True,
        "showPercentChange": False,
        "percentChangeColorMode": "standard",
    }
    return panel("stat", title, description, query, options, {})


def bars(title: str, description: str, query: Query, most: float | None = None) -> Json:
    options: Json = {
        "reduceOptions": LATEST,
        "orientation": "horizontal",
        "displayMode": "basic",
        "valueMode": "text",
        "namePlacement": "left",
        "showUnfilled": True,
        "sizing": "auto",
        "minVizWidth": 8,
        "minVizHeight": 16,
        "maxVizHeight": 40,
        "legend": LEGEND | {"showLegend": False},
    }
    # Without a display name, a lone bar has no label.
    defaults: Json = {"min": 0, "displayName": "${__series.name}"}
    return panel("bargauge", title, description, query, options, defaults | ({"max": most} if most else {}))


def lines(title: str, description: str, query: Query) -> Json:
    options: Json = {"legend": LEGEND, "tooltip": {"mode": "multi", "sort": "desc"}}
    custom: Json = {"drawStyle": "line", "lineWidth": 2, "showPoints": "auto", "axisSoftMin": 0}
    return panel("timeseries", title, description, query, options, {"custom": custom})


def value_column(index: int) -> str:
    """What Grafana calls the values of a table's query."""
    return f"Value #{ascii_uppercase[index]}"


def joined(kind: str, title: str, description: str, columns: list[Query], name_as: str, custom: Json) -> Json:
    """A panel of several queries that have the same labels. The property `name_as` takes each one's name."""
    overrides = [
        {
            "matcher": {"id": "byName", "options": value_column(index)},
            "properties": [
                {"id": key, "value": value}
                for key, value in ({name_as: column.name} | number_format(column)).items()
            ],
        }
        for index, column in enumerate(columns)
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "targets": targets(columns, instant=True, as_table=True),
        "fieldConfig": {"defaults": {"color": PALETTE, "custom": custom}, "overrides": overrides},
    }


MERGE: Json = {"id": "merge", "options": {}}


def table(title: str, description: str, labels: list[str], columns: list[Query]) -> Json:
    """A row for each set of `labels`, in ascending order of the first column."""
    first, *rest = (value_column(index) for index in range(len(columns)))
    order = {name: place for place, name in enumerate([first, *labels, *rest])}
    custom: Json = {"align": "auto", "cellOptions": {"type": "auto"}, "inspect": False, "minWidth": 70}
    return joined("table", title, description, columns, "displayName", custom) | {
        "options": {"frameIndex": 0, "showHeader": True, "cellHeight": "sm"},
        "transformations": [
            MERGE,
            {"id": "sortBy", "options": {"sort": [{"field": first}]}},
            {"id": "organize", "options": {"excludeByName": {"Time": True}, "indexByName": order}},
        ],
    }


def scatter(title: str, description: str, series: list[str], x: Query, y: Query) -> Json:
    """A point for each set of labels, with a colour for each value of those in `series`."""
    axes = {axis: {"matcher": {"id": "byName", "options": value_column(i)}} for i, axis in enumerate("xy")}
    custom: Json = {"show": "points", "pointSize": {"fixed": 10}}
    return joined("xychart", title, description, [x, y], "custom.axisLabel", custom) | {
        # Without a version, Grafana takes the options for those of the older XY chart, and discards them.
        "pluginVersion": "12.0.0",
        "options": {
            "mapping": "auto",
            "series": [axes],
            "legend": LEGEND,
            "tooltip": {"mode": "single", "sort": "none"},
        },
        "transformations": [MERGE, {"id": "partitionByValues", "options": {"fields": series}}],
    }


def variable(label: str, selector: str) -> Json:
    """A choice among the values that `label` has in the series of `selector`."""
    return {
        "type": "query",
        "name": label,
        "label": label.replace("_", " ").capitalize(),
        "datasource": DATASOURCE,
        "query": f"label_values({selector}, {label})",
        "refresh": 2,
        "sort": 1,
    }


def dashboard(name: str, variables: list[Json], rows: list[tuple[int, list[Json]]]) -> Json:
    """Each row is a height and the panels that share its width."""
    panels: list[Json] = []
    top = 0
    for height, row in rows:
        width = GRID_WIDTH // len(row)
        for index, content in enumerate(row):
            place = {"x": index * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place, "datasource": DATASOURCE} | content)
        top += height
    source: Json = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    # Outside Kubernetes no series has a namespace, and the empty choice then matches them all.
    namespace = variable("namespace", "sedcoord_leader")
    others: Json = {
        "type": "dashboards",
        "tags": ["sedcoord"],
        "title": "sedcoord",
        "icon": "dashboard",
        "tooltip": "",
        "asDropdown": False,
        "includeVars": True,
        "keepTime": True,
        "targetBlank": False,
    }
    return {
        "uid": f"sedcoord-{name.lower()}",
        "title": f"sedcoord / {name}",
        "tags": ["sedcoord"],
        "schemaVersion": 41,
        "editable": False,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "links": [others],
        "templating": {"list": [source, namespace, *variables]},
        "panels": panels,
    }
