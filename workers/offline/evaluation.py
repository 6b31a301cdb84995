"""Runs a data set through the real pipeline, in a throw-away state, once for each configuration."""

import asyncio
import gc
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from models.evaluation.captions import Entails
from models.evaluation.outcomes import GroundTruth, Prediction
from models.evaluation.report import EvalReport, EvalRun, build_report
from models.policy import load_policy
from streams.bus import Bus
from streams.bus.embedded import EmbeddedBus
from streams.ledger.archive import PAGE
from streams.topics import JUSTIFICATIONS, READERS, Message
from workers.offline.datasets import Dataset, load_dataset
from workers.pools.ingest.reader import Ingest
from workers.pools.pipeline import Pipeline
from workers.registry import policies, shedding
from workers.resources import Resources
from workers.resources.models import Models
from workers.runtime.shutdown import Stop
from workers.settings import Settings, load_settings, read_config

OUTWARD = ("kafka", "database", "blobs", "uploads", "monitor")  # Settings that an evaluation leaves unset.
CORE_PRICE = 0.05  # Dollars an hour.
GPU_PRICE = 5.97  # What ModerationBench assumes for an H200.

Progress = Callable[[str, int, int], None]  # A configuration's name, posts decided, posts in all.


class Interrupted(Exception):
    """A part of a data set would give other figures than the whole, so there are none."""


def configurations(base: Settings, files: Sequence[Path]) -> dict[str, Settings]:
    """The current settings, and each file's laid over them, by name."""
    found = {"current": base}
    for file in dict.fromkeys(files):
        stated = read_config(file)
        settings = load_settings(**base.model_dump() | stated)
        if base.endpoint not in (None, settings.endpoint) and "endpoint_key" not in stated:
            settings = settings.model_copy(update={"endpoint_key": None})  # It is another server's.
        load_policy(settings.policy)  # Now, rather than after the runs before its own.
        found[f"{file.parent}/{file.name}" if file.stem in found else file.stem] = settings
    return found


def evaluate(
    name: str,
    settings: Mapping[str, Settings],
    *,
    entailment: str,
    price: float | None = None,
    models: type[Models] = Models,
    progress: Progress = lambda name, decided, posts: None,
) -> EvalReport:
    with TemporaryDirectory(prefix="skysieve-eval-") as scratch:
        dataset = load_dataset(name, Path(scratch))
        entails = _referee(entailment, dataset.examples)
        trials = []
        for title, each in settings.items():
            with TemporaryDirectory(dir=scratch) as state:
                trials.append(_try(title, _apart(each, Path(state), models), dataset, price, progress))
            gc.collect()  # The next configuration's models need the room.
    return build_report(name, trials, entails, dataset.notes)


def _referee(name: str, examples: Sequence[GroundTruth]) -> Entails | None:
    if not any(example.events or example.violations for example in examples):
        return None
    from models.evaluation.entailment import Entailment

    return Entailment(name)


def _apart(settings: Settings, state: Path, models: type[Models]) -> Resources:
    """Resources that know all that the operator's have learned, and write to nothing of theirs."""
    places = {name: Settings.model_fields[name].default for name in OUTWARD} | {"state": state}
    apart = settings.model_copy(update=places)
    resources = Resources(apart, models(apart, evaluating=True))
    if settings.database or (settings.state / "ledger.sqlite").exists():
        operator = Resources(settings)
        learned = operator.kv.changes("").poll()
        operator.database.engine.dispose()
        # Load that is shed in an incident is no part of what is measured, and a given policy is.
        skipped = (shedding.PREFIX, *([policies.APPLIED] if settings.policy else []))
        resources.kv.update({key: learned[key] for key in learned if not key.startswith(skipped)})
    return resources


class _TimedIngest(Ingest):
    """Holds the posts back until every pool has loaded its models, so that loading is not timed."""

    started = 0.0

    async def run(self, bus: Bus, stop: Stop) -> None:
        assert isinstance(bus, EmbeddedBus)
        while len(bus.readers) < len(READERS) and not await stop.sleep(0.05):
            pass
        self.started = time.monotonic()
        await super().run(bus, stop)


def _try(
    name: str, resources: Resources, dataset: Dataset, price: float | None, progress: Progress
) -> EvalRun:
    sources = [str(dataset.source.absolute())]
    pipeline = Pipeline(resources, ingest := _TimedIngest(resources, sources))
    decided: set[str] = set()
    ended = 0.0

    def observe(outputs: Sequence[Message]) -> None:
        nonlocal ended
        if uris := [message.key for message in outputs if message.topic == JUSTIFICATIONS.name]:
            decided.update(uris)
            ended = time.monotonic()
            progress(name, len(decided), len(dataset.examples))

    async def run() -> None:
        pipeline.stop.on_signals()
        await pipeline.run(observe=observe)

    try:
        progress(name, 0, len(dataset.examples))
        asyncio.run(run())
        if pipeline.stop.interrupted:
            raise Interrupted
        seconds = (ended or time.monotonic()) - ingest.started
        outcomes = _outcomes(resources, dataset.examples)
    finally:
        resources.database.engine.dispose()
    price, basis = _price(resources.models.profile, price)
    return EvalRun(
        name=name,
        policy=resources.policy,
        outcomes=outcomes,
        seconds=seconds,
        dollars_per_hour=price,
        price_basis=basis,
    )


def _outcomes(resources: Resources, examples: Sequence[GroundTruth]) -> list[Prediction]:
    outcomes = []
    for start in range(0, len(examples), PAGE):
        page = {example.uri: example for example in examples[start : start + PAGE]}
        cases, posts = resources.archive.cases(page), resources.archive.posts(page)
        for uri, example in page.items():
            case, post, passed = cases.get(uri), posts.get(uri), None
            if case and post and post.risk is not None:
                passed = not post.audited and all(claim.source != "filter" for claim in case.claims)
            outcomes.append(
                Prediction(example=example, decision=case.decision if case else None, passed=passed)
            )
    return outcomes


def _price(profile: str, given: float | None) -> tuple[float | None, str]:
    if given is not None:
        return given, f"Cost assumes ${given:g} an hour, as given."
    if profile == "endpoint":
        return None, "Cost is unknown, as the model runs elsewhere; give its price with --price."
    if profile == "gpu":
        return GPU_PRICE, f"Cost assumes ${GPU_PRICE} an hour for one GPU; --price sets another."
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    price = round(cores * CORE_PRICE, 2)
    return price, f"Cost assumes ${price:.2f} an hour (${CORE_PRICE} a core); --price sets another."
