"""The declaration: the record that tells Bluesky's apps which labels there are, and how to show each."""

import time
from collections.abc import Mapping
from typing import Any

from models.policy import LabelPolicy
from streams.atproto.record_types import POSTS, RECORD_TYPES
from streams.labeler.values import GLOBAL
from streams.ledger.text_values import TEXT_VALUES
from streams.times import timestamp

DECLARATION = "app.bsky.labeler.service"
ABOUT_PICTURES = ("sexual-figurative",)
REPORTABLE = {"subjectTypes": ["record", "account"], "subjectCollections": list(RECORD_TYPES)}
POSTS_ONLY = {"subjectTypes": ["record"], "subjectCollections": [POSTS]}  # As earlier releases declared it.


def with_text_values(labels: Mapping[str, LabelPolicy]) -> dict[str, LabelPolicy]:
    """Every value that these labels may be published under."""
    return {**labels} | {text: labels[val] for val, text in TEXT_VALUES.items() if val in labels}


def merged(existing: dict[str, Any] | None, labels: Mapping[str, LabelPolicy]) -> dict[str, Any]:
    """Add the labels that the declaration lacks. Nothing that an operator put there is changed."""
    record = existing or {"$type": DECLARATION, "createdAt": timestamp(time.time()), **REPORTABLE}
    if POSTS_ONLY.items() <= record.items():
        record = record | REPORTABLE
    policies, defined = _policies(record), _defined(record)
    values = items(policies.get("labelValues"))
    definitions = [_definition(val, label) for val, label in labels.items() if val not in defined]
    added = {
        "labelValues": values + [val for val in labels if val not in values],
        "labelValueDefinitions": items(policies.get("labelValueDefinitions")) + definitions,
    }
    return record | {"policies": policies | added}


def effective_values(record: dict[str, Any]) -> list[str]:
    """The values that are both listed and defined. The apps ignore any other."""
    defined = _defined(record)
    return sorted({val for val in map(str, items(_policies(record).get("labelValues"))) if val in defined})


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _policies(record: dict[str, Any]) -> dict[str, Any]:
    policies = record.get("policies")
    return policies if isinstance(policies, dict) else {}


def _defined(record: dict[str, Any]) -> set[str]:
    definitions = items(_policies(record).get("labelValueDefinitions"))
    return {*GLOBAL, *(str(each.get("identifier")) for each in definitions if isinstance(each, dict))}


def _definition(val: str, label: LabelPolicy) -> dict[str, Any]:
    """A warning, not hiding, is the default: a machine's label may be wrong."""
    name = val.replace("-", " ").capitalize()[:64]
    description = ("In the post's words: " if val in TEXT_VALUES.values() else "") + label.definition
    return {
        "identifier": val,
        "severity": "alert" if label.severity >= 4 else "inform",
        "blurs": "media" if val in ABOUT_PICTURES else "content",
        "defaultSetting": "warn",
        "adultOnly": val in ABOUT_PICTURES,
        "locales": [{"lang": "en", "name": name, "description": description[:10_000]}],
    }
