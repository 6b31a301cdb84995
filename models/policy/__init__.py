"""The policy as data: what is labelled, why, and how far each label reaches."""

import tomllib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from streams.errors import Misconfigured
from streams.events import digest

DEFAULT_POLICY = Path(__file__).with_name("default.toml")

# ModerationBench's four levels of detail.
Detail = Literal["labels", "rationale", "details", "full"]

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
LabelName = Annotated[str, msgspec.Meta(pattern=r"^[a-z]+(-[a-z]+)*\Z", max_length=100)]


class LabelPolicy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    definition: Text
    severity: Annotated[int, msgspec.Meta(ge=1, le=5)] = 3
    rules: dict[str, Text] = {}
    exceptions: dict[str, Text] = {}
    looks_like: tuple[Text, ...] = ()  # Descriptions of matching pictures, for screening frames.


class Rule(NamedTuple):
    id: str
    text: str
    kind: Literal["rationale", "rule", "exception"]
    label: str | None


class Policy(msgspec.Struct, frozen=True, dict=True):
    labels: dict[str, LabelPolicy]
    rationale: dict[str, str]

    @cached_property
    def version(self) -> str:
        """Changes with the content, but not with comments, layout or order."""
        return digest(self)[:12]

    @cached_property
    def rules(self) -> dict[str, Rule]:
        """All that can be cited, by id."""
        return {rule.id: rule for rule in self._statements()}

    def rules_of(self, label: str) -> list[Rule]:
        """The ways to earn a label, the most general first. Never empty."""
        return [rule for rule in self.rules.values() if rule.label == label and rule.kind == "rule"]

    def same_labels(self, other: "Policy") -> set[str]:
        """Those that both have, with the same reach. Severity is no part of that."""
        return {
            name
            for name, own in self.labels.items()
            if name in other.labels
            and msgspec.structs.replace(other.labels[name], severity=own.severity) == own
        }

    def render(self, detail: Detail = "full") -> str:
        """The policy as a judge reads it."""
        lines = []
        if detail in ("rationale", "full") and self.rationale:
            lines += ["Why we moderate:", *(f"- [{id}] {text}" for id, text in self.rationale.items()), ""]
        for name, label in self.labels.items():
            lines.append(f"Label {name}: {label.definition}")
            if detail in ("details", "full"):
                lines += [f"- [{rule.id}] {rule.text}" for rule in self.rules_of(name)]
                lines += [f"- [{id}] Allowed: {text}" for id, text in label.exceptions.items()]
        return "\n".join(lines)

    def _statements(self) -> Iterator[Rule]:
        yield from (Rule(id, text, "rationale", None) for id, text in self.rationale.items())
        for name, label in self.labels.items():
            rules = label.rules or {f"{name}.1": label.definition}
            yield from (Rule(id, text, "rule", name) for id, text in rules.items())
            yield from (Rule(id, text, "exception", name) for id, text in label.exceptions.items())


class _PolicyDocument(msgspec.Struct, forbid_unknown_fields=True):
    labels: Annotated[dict[str, object], msgspec.Meta(min_length=1)]
    rationale: dict[str, Text] = {}


class PolicyFile(NamedTuple):
    path: Path
    text: str
    policy: Policy


def read_policy(path: Path | None = None) -> PolicyFile:
    """Read a policy file, or the built-in one. A mistake raises `Misconfigured`, with its place."""
    path = path or DEFAULT_POLICY
    try:
        text = path.read_text("utf-8-sig")
        return PolicyFile(path, text, parse_policy(text))
    except (OSError, ValueError) as error:
        raise Misconfigured(f"policy {path}: {error}") from error


def load_policy(path: Path | None = None) -> Policy:
    return read_policy(path).policy


def parse_policy(text: str) -> Policy:
    file = msgspec.convert(tomllib.loads(text), _PolicyDocument)
    policy = Policy({name: _label(name, table) for name, table in file.labels.items()}, file.rationale)
    _check_ids(policy)
    return policy


def _label(name: str, table: object) -> LabelPolicy:
    try:
        msgspec.convert(name, LabelName)
    except msgspec.ValidationError:
        raise ValueError(
            f"[labels.{name}]: a label is lower-case words of a to z, joined by dashes"
        ) from None
    try:
        return msgspec.convert(table, LabelPolicy, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"[labels.{name}]: {error}") from None


def _check_ids(policy: Policy) -> None:
    places: dict[str, str] = {}
    for rule in policy._statements():
        place = f"[labels.{rule.label}.{rule.kind}s]" if rule.label else "[rationale]"
        if rule.id in places:
            raise ValueError(f"{place}: the id {rule.id} is already used in {places[rule.id]}")
        places[rule.id] = place
