"""Logs: one JSON object a line on standard error, or plain lines on a terminal. Never post text."""

import logging
import os
import sys
import traceback
from pathlib import Path

import orjson
import structlog
from structlog.typing import EventDict


def configure_logs(level: int) -> None:
    render = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(lambda entry, **_: orjson.dumps(entry, default=str).decode())
    )
    stamps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        _without_exception_text,
    ]

    def filter_by_level(_: object, method: str, entry: EventDict) -> EventDict:
        """What was loaded onto a GPU, and with which limits, is logged by every command."""
        if logging.getLevelNamesMapping()[method.upper()] < level and entry.get("device", "cpu") == "cpu":
            raise structlog.DropEvent
        return entry

    structlog.configure(
        processors=[filter_by_level, *stamps, render],
        wrapper_class=structlog.make_filtering_bound_logger(min(level, logging.INFO)),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
    libraries = logging.StreamHandler()
    libraries.setFormatter(structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=stamps))
    logging.basicConfig(level=logging.ERROR, handlers=[libraries])
    logging.captureWarnings(True)
    # The loop reports a broker's absence once a try, where aiokafka would many times a second.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # This hides the libraries' progress bars, except those of downloads on a terminal, which ignore it.
    os.environ.setdefault("TQDM_DISABLE", "1")
    os.environ.setdefault("TQDM_MININTERVAL", "3")  # Above a spinner, each update of a bar takes a new line.


def _without_exception_text(_: object, __: str, entry: EventDict) -> EventDict:
    """Log an exception's type and place only. Its message may quote a post, a query or a token."""
    if isinstance(raised := entry.pop("exc_info", None), tuple) and raised[0]:
        entry["error"] = raised[0].__name__
        entry["at"] = [
            f"{Path(each.filename).name}:{each.lineno}" for each in traceback.extract_tb(raised[2])
        ]
        entry["event"] = entry["event"].partition("\n")[0]  # asyncio adds the exception on a further line.
    return entry
