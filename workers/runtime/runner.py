"""Runs stages in memory, along the same routes as the bus. Replay, training and the API use it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing
from typing import Any, cast

from streams.topics import Routed
from workers.registry.snapshot import Snapshot
from workers.runtime.stage import BUILDING, Stage


class InMemoryRunner(ExitStack):
    """Builds each stage when it is first needed, and closes them all at the end of its `with` block."""

    def __init__(self, build: Callable[[str], Stage[Any]], now: Snapshot) -> None:
        super().__init__()
        self.now = now  # It may be replaced between runs.
        self._build = build
        self._stages: dict[str, Stage[Any]] = {}

    def run(self, inputs: Iterable[Routed], through: Collection[str]) -> list[Routed]:
        """Pass events through the named stages, and give those that leave for any other."""
        done, pending = [], list(inputs)
        while pending:
            queues = defaultdict(list)
            for routed in pending:
                if name := next((name for name in routed.topic.readers if name in through), None):
                    queues[name].append(routed.event)
                else:
                    done.append(routed)
            pending = [output for name, events in queues.items() for output in self._call(name, events)]
        return done

    def _call(self, name: str, events: list[Any]) -> Iterable[Routed]:
        stage = self._stage(name)
        for start in range(0, len(events), stage.batch_size):
            # Only the ledger gives encoded messages, and it never runs here.
            yield from cast(Iterable[Routed], stage(events[start : start + stage.batch_size], self.now))

    def _stage(self, name: str) -> Stage[Any]:
        if name not in self._stages:
            with BUILDING:
                self._stages[name] = self.enter_context(closing(self._build(name)))
                self._stages[name].load(self.now)
        return self._stages[name]
