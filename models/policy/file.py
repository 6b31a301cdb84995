"""Reading a policy file. The result holds all that the file names, so it means the same on any machine."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from models.policy.data import (
    Action,
    Classifier,
    ExactRules,
    Examples,
    LabelName,
    LabelPolicy,
    Policy,
    ProfileAction,
    Strikes,
    Text,
)
from models.policy.lists import ACCOUNTS, DOMAINS, WORDS, ListKind, read_list
from streams.errors import Misconfigured
from streams.events import digest

DEFAULT_POLICY = Path(__file__).with_name("default.toml")


class _ListFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    file: Text


_List = tuple[Text | _ListFile, ...]


class _LabelTable(LabelPolicy, frozen=True):
    action: Action = "label"
    threshold: Annotated[float, msgspec.Meta(ge=0.1, le=1)] | None = None
    examples: tuple[Text, ...] = ()
    counterexamples: tuple[Text, ...] = ()
    words: _List = ()
    patterns: tuple[Text, ...] = ()
    domains: _List = ()
    pictures: _List = ()
    classifier: Classifier | None = None
    strikes: Strikes | None = None

    @property
    def is_exact_only(self) -> bool:
        """Whether it has exact rules or a classifier, and no field that only our own models can use."""
        guidance = self.rules, self.exceptions, self.looks_like, self.examples, self.counterexamples
        exact = self.words, self.patterns, self.domains, self.pictures, self.classifier
        return any(exact) and not any(guidance) and self.threshold is None


class _PolicyDocument(msgspec.Struct, forbid_unknown_fields=True):
    extends: Literal["default"] | None = None
    trusted: _List = ()
    profiles: ProfileAction = "review"
    labels: dict[str, object] = {}
    rationale: dict[str, Text] = {}


class PolicyFile(NamedTuple):
    path: Path
    text: str
    policy: Policy

    @property
    def fingerprint(self) -> str:
        """Changes with the file and its lists. Unlike the version, it ignores the built-in policy."""
        return digest(self.text, self.policy.exact, self.policy.trusted)


def read_policy(path: Path | None = None) -> PolicyFile:
    """Read a policy file, or the built-in one. A mistake raises `Misconfigured`, with its place."""
    path = path or DEFAULT_POLICY
    try:
        text = path.read_text("utf-8-sig")
        return PolicyFile(path, text, parse_policy(text, path.parent))
    except (OSError, ValueError) as error:
        raise Misconfigured(f"policy {path}: {error}") from error


def load_policy(path: Path | None = None) -> Policy:
    return read_policy(path).policy


def added_labels(policy: Policy) -> set[str]:
    """The operator's own labels, which the shipped models never learned.

    Older policy files may have a `spam` or `scam` of their own, so those two count as built in only with the
    built-in definition.
    """
    built_in = load_policy().labels
    return {
        name
        for name, label in policy.labels.items()
        if name not in built_in
        or (name in ("spam", "scam") and label.definition != built_in[name].definition)
    }


def parse_policy(text: str, folder: Path = Path()) -> Policy:
    """The files that the policy names are looked for from `folder`."""
    stated = _keywords_lowered(tomllib.loads(text))
    if stated.get("extends") == "default":
        stated = _merged(tomllib.loads(DEFAULT_POLICY.read_text("utf-8")), stated)
    document = msgspec.convert(stated, _PolicyDocument)
    every = {name: _label_table(name, table) for name, table in document.labels.items()}
    tables = {name: table for name, table in every.items() if table.action != "off"}
    if not tables:
        raise ValueError("[labels]: there must be at least one label that is not off")
    exact = {name: _exact_rules(name, table, folder) for name, table in tables.items()}
    policy = Policy(
        labels={name: msgspec.convert(_meaning(table), LabelPolicy) for name, table in tables.items()},
        rationale=document.rationale,
        actions={name: table.action for name, table in every.items() if table.action != "label"},
        examples={
            name: Examples(table.examples, table.counterexamples)
            for name, table in tables.items()
            if table.examples or table.counterexamples
        },
        thresholds={name: table.threshold for name, table in tables.items() if table.threshold},
        exact={name: rules for name, rules in exact.items() if rules != ExactRules()},
        exact_only=tuple(sorted(name for name, table in tables.items() if table.is_exact_only)),
        classifiers={
            name: _located(table.classifier, folder) for name, table in tables.items() if table.classifier
        },
        profiles=document.profiles,
        strikes={name: table.strikes for name, table in tables.items() if table.strikes},
        trusted=_entries("trusted", document.trusted, ACCOUNTS, folder),
    )
    _check_ids(policy)
    return policy


def _keywords_lowered(table: Any) -> Any:
    """People write `action = "Off"` too."""
    if not isinstance(table, dict):
        return table
    keywords = (key for key in ("extends", "profiles", "action") if isinstance(table.get(key), str))
    return table | {key: table[key].lower() for key in keywords}


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key. Any other value, a list too, replaces the one in `base`."""
    both = [key for key in own if isinstance(own[key], dict) and isinstance(base.get(key), dict)]
    return base | own | {key: _merged(base[key], own[key]) for key in both}


def _label_table(name: str, stated: object) -> _LabelTable:
    try:
        msgspec.convert(name, LabelName)
    except msgspec.ValidationError:
        raise ValueError(
            f"[labels.{name}]: a label is lower-case words of a to z, joined by dashes"
        ) from None
    with _mistakes_at(f"[labels.{name}]"):
        table = msgspec.convert(_keywords_lowered(stated), _LabelTable, strict=False)
    if both := {*table.examples} & {*table.counterexamples}:
        raise ValueError(f"[labels.{name}]: {min(both)!r} is both an example and a counterexample")
    return table


def _meaning(table: _LabelTable) -> dict[str, object]:
    return {field: getattr(table, field) for field in LabelPolicy.__struct_fields__}


def _exact_rules(name: str, table: _LabelTable, folder: Path) -> ExactRules:
    """RE2 and the image libraries are imported only for a policy that needs them."""
    place, pictures = f"[labels.{name}]", dict[str, str]()
    if table.patterns:
        from models.policy.patterns import PatternSet

        with _mistakes_at(f"{place} patterns"):
            PatternSet(table.patterns)
    for entry in table.pictures:
        from models.policy.pictures import read_pictures

        with _mistakes_at(f"{place} pictures"):
            pictures |= read_pictures(entry if isinstance(entry, str) else entry.file, folder)
    return ExactRules(
        words=_entries(f"{place} words", table.words, WORDS, folder),
        patterns=tuple(sorted({*table.patterns})),
        domains=_entries(f"{place} domains", table.domains, DOMAINS, folder),
        pictures=pictures,
    )


def _located(classifier: Classifier, folder: Path) -> Classifier:
    local = (folder / classifier.model).resolve()
    return msgspec.structs.replace(classifier, model=str(local)) if local.is_dir() else classifier


def _entries(place: str, stated: _List, kind: ListKind, folder: Path) -> tuple[str, ...]:
    entries: set[str] = set()
    with _mistakes_at(place):
        for each in stated:
            entries.update(kind.parse(each) if isinstance(each, str) else read_list(folder / each.file, kind))
    return tuple(sorted(entries))


@contextmanager
def _mistakes_at(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _check_ids(policy: Policy) -> None:
    places: dict[str, str] = {}
    for rule in policy.statements():
        place = f"[labels.{rule.label}.{rule.kind}s]" if rule.label else "[rationale]"
        if rule.id in places:
            raise ValueError(f"{place}: the id {rule.id} is already used in {places[rule.id]}")
        places[rule.id] = place
