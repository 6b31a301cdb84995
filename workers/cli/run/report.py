"""What `run` shows: progress, then the flagged posts with their reasons, then a summary."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from cachetools import FIFOCache
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from streams.events import Decision
from streams.ledger.case import standing
from streams.ledger.retention import deleted_among
from streams.topics import JUSTIFICATIONS, Message
from workers.cli.common import PLAIN_PROGRESS_EVERY_S, print_json, upload_service
from workers.cli.describe import describe
from workers.cli.run.output import Output
from workers.pools.backlog import describe_capacity
from workers.pools.ingest.reader import Ingest
from workers.pools.pipeline import Pipeline
from workers.resources import Resources

MOST_SHOWN = 100
PRUNE_EVERY_S = 60.0
REMEMBERED = 50_000  # A post whose decision is revised within this many others is counted once.


class Summary:
    """Counts one run's decisions, in bounded memory."""

    def __init__(self) -> None:
        self.verdicts = Counter(dict.fromkeys(("approve", "violation", "review"), 0))
        self.labels: Counter[str] = Counter()
        self._flagged: dict[str, dict[str, Decision]] = {"violation": {}, "review": {}}
        self._counted: FIFOCache[str, tuple[str, list[str]]] = FIFOCache(REMEMBERED)

    def add(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if decision.uri in self._counted:
                verdict, labels = self._counted[decision.uri]
                self.verdicts[verdict] -= 1
                self.labels.subtract(labels)
                self._flagged.get(verdict, {}).pop(decision.uri, None)
            verdict, labels = self._counted[decision.uri] = decision.verdict, list(standing(decision))
            self.verdicts[verdict] += 1
            self.labels.update(labels)
            if verdict in self._flagged and len(self._flagged[verdict]) < MOST_SHOWN:
                self._flagged[verdict][decision.uri] = decision

    def flagged(self) -> list[Decision]:
        return [decision for own in self._flagged.values() for decision in own.values()][:MOST_SHOWN]


class RunReport:
    def __init__(
        self, resources: Resources, sources: Sequence[str], output: Path | None, *, as_json: bool
    ) -> None:
        self._pipeline = Pipeline(resources, Ingest(resources, sources, upload_service(resources)))
        self._output = Output(output, sources) if output else None
        self._as_json = as_json
        self._deleted_among = lambda uris: deleted_among(resources.database, uris)
        self._live = bool(self._pipeline.ingest.origins)
        self._decided, self._summary, self._rows_observed = 0, Summary(), set[str]()
        self._errors = Console(stderr=True)
        piped = self._output is not None and self._output.is_stream  # Then standard output may be taken.
        self._console = Console(stderr=piped, highlight=False, soft_wrap=True)
        tell_capacity = self._pipeline.ingest.follows_network and not (as_json or resources.settings.members)
        self._capacity = describe_capacity(resources.models.profile) if tell_capacity else None

    def run(self) -> None:
        async def work() -> None:
            self._pipeline.stop.on_signals()
            upkeep = self._prune_output() if self._live else self._refresh_output()
            await self._pipeline.run(self._show_progress(), upkeep, observe=self._observe)

        started = time.monotonic()
        asyncio.run(work())  # What follows is outside the event loop, where another Ctrl-C ends it at once.
        finished = not self._pipeline.stop.interrupted
        if self._live:  # A row that an earlier run decided was not observed.
            self._take([each for each in self._pipeline.decisions() if each.uri not in self._rows_observed])
            if self._output:
                self._output.drop_deleted(self._deleted_among)
        else:
            if self._output:
                self._output.replace(self._pipeline.decisions(), finished=finished)
            self._summary.add(self._pipeline.decisions())
        self._summarise(time.monotonic() - started, finished)

    def _observe(self, outputs: Sequence[Message]) -> None:
        decided = [value for topic, _, value in outputs if topic == JUSTIFICATIONS.name and value]
        if self._live and decided:
            self._take(list(map(JUSTIFICATIONS.decode, decided)))
        self._decided += len(decided)

    def _take(self, decisions: list[Decision]) -> None:
        """A live run has no end to wait for, so it reports each decision as it is made."""
        if self._output:
            self._output.append(decisions)
        self._summary.add(decisions)
        self._rows_observed |= self._pipeline.ingest.revs.keys() & {each.uri for each in decisions}
        for decision in decisions:
            if decision.verdict != "approve" and not self._as_json:
                self._console.print(describe(decision))

    async def _show_progress(self) -> None:
        if self._capacity:  # Only now, so that a run that is refused prints nothing but the reason.
            self._errors.print(self._capacity, highlight=False, soft_wrap=True)
        columns = (SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
        on_terminal = self._errors.is_terminal
        with Progress(*columns, console=self._errors, transient=True, disable=not on_terminal,
                      redirect_stdout=self._console.is_terminal) as progress:  # fmt: skip
            task, shown = progress.add_task("Starting"), ""
            while not await self._pipeline.stop.sleep(0.2 if on_terminal else PLAIN_PROGRESS_EVERY_S):
                waiting = ", ".join(f"{pool} {lag:,}" for pool, lag in self._pipeline.lag.items() if lag)
                line = f"{self._decided:,} decided" + (f"; waiting: {waiting}" if waiting else "")
                progress.update(task, description=line)
                if not on_terminal and not self._as_json and line != shown:
                    shown = line
                    self._errors.print(line, highlight=False, soft_wrap=True)

    async def _refresh_output(self) -> None:
        """Keep the file current through a long run on files, in no more than a twentieth of the time."""
        output, stop = self._output, self._pipeline.stop
        pause_s, written = 1.0, 0
        while output and not output.is_stream and not await stop.sleep(pause_s):
            if written != self._decided:
                started, written = time.monotonic(), self._decided
                await stop.retry(
                    lambda: asyncio.to_thread(output.replace, self._pipeline.decisions(), finished=False)
                )
                pause_s = max(1, 20 * (time.monotonic() - started))

    async def _prune_output(self) -> None:
        """Take deleted posts out of a live run's file, in no more than a twentieth of the time."""
        output, stop, pause_s = self._output, self._pipeline.stop, PRUNE_EVERY_S
        while output and not await stop.sleep(pause_s):
            started = time.monotonic()
            prune = partial(output.drop_deleted, self._deleted_among, lambda: stop.requested)
            await stop.retry(partial(asyncio.to_thread, prune))
            pause_s = max(PRUNE_EVERY_S, 20 * (time.monotonic() - started))

    def _summarise(self, seconds: float, finished: bool) -> None:
        verdicts, labels, shown = self._summary.verdicts, +self._summary.labels, self._summary.flagged()
        if self._as_json:
            summary = {"posts": verdicts.total(), "verdicts": verdicts, "labels": labels, "flagged": shown}
            print_json(summary | {"seconds": round(seconds, 1), "finished": finished})
            return
        say = partial(self._console.print, markup=False)
        if not self._live:
            for decision in shown:
                say(describe(decision))
            if more := verdicts["violation"] + verdicts["review"] - len(shown):
                say(f"... and {more:,} more flagged. --output FILE has every decision.\n")
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items())
        say(
            f"{verdicts.total():,} post{'s' * (verdicts.total() != 1)} in {seconds:.1f} s: {counts}",
            style="bold",
        )
        if labels:
            say("Labels: " + ", ".join(f"{val} {count:,}" for val, count in labels.most_common()))
        if not finished:
            say("Stopped early. The same command goes on from here.")
