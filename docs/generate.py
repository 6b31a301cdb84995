"""Write the JSON Schemas, the docs' tables and the derived manifests from the code: `make docs`."""

import json
import re
from pathlib import Path

import msgspec

from deploy import generate as manifests
from streams.topics import TOPICS
from workers.runtime.metrics import CATALOGUE
from workers.settings import Settings

DOCS = Path(__file__).parent


def generated() -> dict[Path, str]:
    """Each file as it should be."""
    files = {
        DOCS / "schemas" / f"{topic.name}.json": _schema(topic.carries)
        for topic in TOPICS.values()
        if topic.public
    }
    for name, table in (("topics", _topics()), ("settings", _settings()), ("operations", _metrics())):
        page = DOCS / f"{name}.md"
        before, _, after = re.split(r"<!-- (?:generated|end) -->", page.read_text())
        rows = "".join(f"| {' | '.join(row)} |\n" for row in table)
        files[page] = f"{before}<!-- generated -->\n{rows}<!-- end -->{after}"
    return files | manifests.generated()


def _schema(event: object) -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(event)}
    return json.dumps(schema, indent=2) + "\n"


def _topics() -> list[list[str]]:
    rows = [["Topic", "Format", "Key", "Partitions", "Days kept", "Read by"], ["---"] * 6]
    for topic in TOPICS.values():
        format = f"JSON, [schema](schemas/{topic.name}.json)" if topic.public else "internal"
        sizes = (str(topic.partitions), str(topic.retention_days))
        rows.append([f"`{topic.name}`", format, f"`{topic.key}`", *sizes, ", ".join(topic.readers)])
    return rows


def _settings() -> list[list[str]]:
    rows = [["Setting", "Default", "Meaning"], ["---"] * 3]
    for name, field in Settings.model_fields.items():
        default = "" if field.default in (None, ()) else f"`{json.dumps(field.default, default=str)}`"
        meaning = " ".join(str(field.description).split())
        rows.append([f"`{name}`", "the user's data folder" if name == "state" else default, meaning])
    return rows


def _metrics() -> list[list[str]]:
    rows = [["Metric", "Type", "Labels", "Meaning"], ["---"] * 4]
    for metric in CATALOGUE:
        (family,) = metric.describe()
        name = family.name + "_total" * (family.type == "counter")
        rows.append([f"`{name}`", family.type, ", ".join(metric._labelnames), family.documentation])
    return rows


if __name__ == "__main__":
    for path, content in generated().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
