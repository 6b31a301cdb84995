"""Runs a data set through the real pipeline, in a throw-away state, once for each configuration."""

import asyncio
import gc
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

from models.evaluation.captions import load_entailment
from models.evaluation.outcomes import GroundTruth, Prediction
from models.evaluation.quality import EvalRun
from models.evaluation.report import EvalReport, build_report
from models.policy import load_policy
from streams.bus import Bus
from streams.bus.embedded import EmbeddedBus
from streams.ledger.archive import PAGE, Archive
from streams.topics import JUSTIFICATIONS, READERS, Message
from workers.offline.datasets import Dataset, load_dataset
from workers.pools.ingest.reader import Ingest
from workers.pools.pipeline import Pipeline
from workers.registry import policies, shedding
from workers.resources import Resources
from workers.resources.models import Models
from workers.runtime.shutdown import Stop
from workers.settings import Settings, load_settings, read_config

EXTERNAL = ("kafka", "database", "blobs", "uploads", "monitor")  # An evaluation resets these settings.
CORE_PRICE = 0.05  # Dollars an hour.
GPU_PRICE = 5.97  # What ModerationBench assumes for an H200.

Progress = Callable[[str], None]


class Interrupted(Exception):
    """The run was stopped. Figures on part of a data set would mislead, so there is no report."""


def configurations(base: Settings, files: Sequence[Path]) -> dict[str, Settings]:
    """The current settings, and each file's laid over them, by name."""
    found = {"current": base}
    for file in dict.fromkeys(files):
        stated = read_config(file)
        settings = load_settings(**base.model_dump() | stated)
        if base.endpoint not in (None, settings.endpoint) and "endpoint_key" not in stated:
            settings = settings.model_copy(update={"endpoint_key": None})  # The key is for another server.
        load_policy(settings.policy)  # A bad policy should fail before any run starts.
        found[f"{file.parent}/{file.name}" if file.stem in found else file.stem] = settings
    return found


def evaluate(
    name: str,
    settings: Mapping[str, Settings],
    entailment: str,
    price: float | None = None,
    models: type[Models] = Models,
    progress: Progress = lambda line: None,
) -> EvalReport:
    with TemporaryDirectory(prefix="skysieve-eval-") as scratch:
        dataset = load_dataset(name, Path(scratch))
        has_references = any(example.events or example.violations for example in dataset.examples)
        entails = load_entailment(entailment) if has_references else None
        runs = []
        for title, each in settings.items():
            if has_references:
                each = each.model_copy(update={"captions": each.captions or "all"})
            with TemporaryDirectory(dir=scratch) as state:
                runs.append(_run(title, _isolated(each, Path(state), models), dataset, price, progress))
            gc.collect()  # The next configuration's models need the room.
    return build_report(name, runs, entails, dataset.notes)


def _isolated(settings: Settings, state: Path, models: type[Models]) -> Resources:
    """Resources in a temporary state, with a copy of the operator's policies, precedents and heads."""
    places = {name: Settings.model_fields[name].default for name in EXTERNAL} | {"state": state}
    isolated = settings.model_copy(update=places)
    resources = Resources(isolated, models(isolated, evaluating=True))
    if settings.database or (settings.state / "ledger.sqlite").exists():
        operator = Resources(settings)
        stored = operator.kv.changes("").poll()
        operator.database.engine.dispose()
        # An evaluation ignores load shedding, and a policy file overrides the applied policy.
        skipped = (shedding.PREFIX, *([policies.APPLIED] if settings.policy else []))
        resources.kv.update({key: stored[key] for key in stored if not key.startswith(skipped)})
    return resources


class _TimedIngest(Ingest):
    """Holds the posts back until the filter and the judge have loaded, so that loading is not timed."""

    started = 0.0

    async def run(self, bus: Bus, stop: Stop) -> None:
        assert isinstance(bus, EmbeddedBus)
        while len(bus.readers) < len(READERS) and not await stop.sleep(0.05):
            pass
        self.started = time.monotonic()
        await super().run(bus, stop)


def _run(
    name: str, resources: Resources, dataset: Dataset, price: float | None, progress: Progress
) -> EvalRun:
    ingest = _TimedIngest(resources, [str(dataset.source.absolute())])
    pipeline = Pipeline(resources, ingest, preload=True)
    decided: set[str] = set()
    ended = 0.0

    def observe(outputs: Sequence[Message]) -> None:
        nonlocal ended
        if uris := [message.key for message in outputs if message.topic == JUSTIFICATIONS.name]:
            decided.update(uris)
            ended = time.monotonic()
            progress(f"{name}: {len(decided):,} of {len(dataset.examples):,} decided")

    async def run() -> None:
        pipeline.stop.on_signals()
        await pipeline.run(observe=observe)

    try:
        progress(f"{name}: 0 of {len(dataset.examples):,} decided")
        asyncio.run(run())
        if pipeline.stop.interrupted:
            raise Interrupted
        seconds = (ended or time.monotonic()) - ingest.started
        predictions = _predictions(resources.archive, dataset.examples)
    finally:
        resources.database.engine.dispose()
    return EvalRun(name, resources.policy, predictions, seconds, *_price(resources.models.profile, price))


def _predictions(archive: Archive, examples: Sequence[GroundTruth]) -> list[Prediction]:
    predictions = []
    for start in range(0, len(examples), PAGE):
        page = {example.uri: example for example in examples[start : start + PAGE]}
        cases, posts = archive.cases(page), archive.posts(page)
        for uri, example in page.items():
            case, post, passed = cases.get(uri), posts.get(uri), None
            if case and post and post.risk is not None:
                passed = not post.audited and all(claim.source != "filter" for claim in case.claims)
            predictions.append(Prediction(example, case.decision if case else None, passed))
    return predictions


def _price(profile: str, given: float | None) -> tuple[float | None, str]:
    if given is not None:
        return given, f"Cost assumes ${given:g} an hour, as given."
    if profile == "endpoint":
        return None, "Cost is unknown, as the model runs elsewhere; give its price with --price."
    if profile == "gpu":
        return GPU_PRICE, f"Cost assumes ${GPU_PRICE} an hour for one GPU; --price sets another."
    price = round(joblib.cpu_count() * CORE_PRICE, 2)  # The count respects a container's quota.
    return price, f"Cost assumes ${price:.2f} an hour (${CORE_PRICE} a core); --price sets another."
