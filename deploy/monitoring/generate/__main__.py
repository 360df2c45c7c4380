"""Writes the files that are made from others: `python3 deploy/monitoring/generate [--check]`."""

import argparse
import json
import sys
import textwrap
from pathlib import Path

import cluster
import sweep

MONITORING = Path(__file__).resolve().parent.parent
RULE_HEAD = """\
# Made from prometheus/alerts.yaml by `python3 deploy/monitoring/generate`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sedcoord
spec:
"""


def files() -> dict[Path, str]:
    alerts = (MONITORING / "prometheus/alerts.yaml").read_text()
    operator = MONITORING.parent / "kubernetes/components/prometheus-operator"
    return {
        MONITORING / "dashboards/sweep.json": json.dumps(sweep.build(), indent=2) + "\n",
        MONITORING / "dashboards/cluster.json": json.dumps(cluster.build(), indent=2) + "\n",
        operator / "alerts.yaml": RULE_HEAD + textwrap.indent(alerts, "  "),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and fail if a file is out of date"
    )
    check = parser.parse_args().check
    for path, text in files().items():
        if not check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date; run python3 deploy/monitoring/generate")


if __name__ == "__main__":
    main()
