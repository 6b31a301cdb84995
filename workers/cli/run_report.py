"""What `run` shows: progress, then the flagged posts with their reasons, then a summary."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from streams.events import Decision
from streams.topics import JUSTIFICATIONS, Message
from workers.cli.common import PLAIN_PROGRESS_EVERY_S, print_json, upload_service
from workers.cli.describe import describe
from workers.cli.output import Output
from workers.pools.ingest.reader import Ingest
from workers.pools.pipeline import Pipeline
from workers.resources import Resources

MOST_SHOWN = 100


class RunReport:
    def __init__(
        self, resources: Resources, sources: Sequence[str], output: Path | None, *, as_json: bool
    ) -> None:
        self._pipeline = Pipeline(resources, Ingest(resources, sources, upload_service(resources)))
        self._output = Output(output, sources) if output else None
        self._as_json = as_json
        self._live = bool(self._pipeline.ingest.origins)
        self._decided = 0
        self._errors = Console(stderr=True)
        piped = self._output is not None and self._output.is_stream  # Then standard output may be taken.
        self._console = Console(stderr=piped, highlight=False, soft_wrap=True)

    async def run(self) -> None:
        started = time.monotonic()
        self._pipeline.stop.on_signals()
        await self._pipeline.run(self._show_progress(), self._refresh_output(), observe=self._observe)
        if self._output:
            self._output.write(self._pipeline.decisions())
        self._summarise(time.monotonic() - started)

    def _observe(self, outputs: Sequence[Message]) -> None:
        decided = [value for topic, _, value in outputs if topic == JUSTIFICATIONS.name and value]
        self._decided += len(decided)
        if self._live and not self._as_json:  # There is no end to wait for.
            for decision in map(JUSTIFICATIONS.decode, decided):
                if decision.verdict != "approve":
                    self._console.print(describe(decision))

    async def _show_progress(self) -> None:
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
        """Keep the file current through a long run, at no more than a twentieth of the time."""
        output, stop = self._output, self._pipeline.stop
        pause_s, written = 1.0, 0
        while output and not output.is_stream and not await stop.sleep(pause_s):
            if self._live or written != self._decided:
                started, written = time.monotonic(), self._decided
                await stop.persist(
                    partial(asyncio.to_thread, lambda: output.write(self._pipeline.decisions()))
                )
                pause_s = max(1, 20 * (time.monotonic() - started))

    def _summarise(self, seconds: float) -> None:
        verdicts = Counter(dict.fromkeys(("approve", "violation", "review"), 0))
        labels: Counter[str] = Counter()
        flagged: dict[str, list[Decision]] = {"violation": [], "review": []}
        for decision in self._pipeline.decisions():
            verdicts[decision.verdict] += 1
            if decision.verdict == "violation":
                labels.update(label.val for label in decision.labels)
            if decision.verdict in flagged and verdicts[decision.verdict] <= MOST_SHOWN:
                flagged[decision.verdict].append(decision)
        shown = [*flagged["violation"], *flagged["review"]][:MOST_SHOWN]
        finished = not self._pipeline.stop.interrupted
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
