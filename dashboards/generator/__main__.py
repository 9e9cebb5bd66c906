"""python -m dashboards.generator [FOLDER]"""

import argparse
import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import table
from grafana_foundation_sdk.models.dashboard import AnnotationQuery, DashboardLink, VariableModel

from . import alerts
from .boards import (
    baseline,
    drops,
    latency,
    links,
    overview,
    packets,
    paths,
    pipeline,
    queues,
    roce,
    statistics,
    traffic,
)

# What the SDK writes unasked. A placement hides its control in a menu, and Grafana's schema refuses the rest.
UNWANTED: dict[type, tuple[str, ...]] = {
    AnnotationQuery: ("placement",),
    DashboardLink: ("placement",),
    table.Options: ("footer",),
    VariableModel: ("auto", "auto_count", "auto_min"),
}


class Encoder(JSONEncoder):
    def default(self, obj: object) -> object:
        # The SDK has one class for a dashboard's links and for a value's, which have only these keys.
        if isinstance(obj, DashboardLink) and obj.url:
            return {"title": obj.title, "url": obj.url}
        unwanted = UNWANTED.get(type(obj), ())
        return {key: value for key, value in super().default(obj).items() if key not in unwanted}


def write(path: Path, document: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, cls=Encoder, indent=2, sort_keys=True) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes Grafana's dashboards and alert rules.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).resolve().parent.parent)
    folder: Path = parser.parse_args().folder
    for module in (
        overview,
        paths,
        latency,
        statistics,
        queues,
        links,
        drops,
        roce,
        traffic,
        packets,
        pipeline,
        baseline,
    ):
        write(folder / "json" / f"{module.__name__.rpartition('.')[2]}.json", module.build())
    write(folder / "provisioning/alerting/hopscope.json", alerts.build())


main()
