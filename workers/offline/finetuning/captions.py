"""Caption data sets: written by a teacher model, exported to a spreadsheet for correction, and imported."""

import csv
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import msgspec
from PIL.Image import Image
from rich.console import Console
from rich.progress import track

from models.chat import ChatModel
from models.media.captioner import Captioner
from models.policy import Policy
from models.training.finetuning.captions import Description, Pair, describe
from streams.atproto.records import storable
from streams.errors import Misconfigured
from streams.sources.files import read_files
from workers.offline.finetuning.frames import Say, extract_frames, open_pictures
from workers.runtime.outputs import check_file

BATCH = 64
ACCEPTED = "ok"
_FORMULA = r"'*[=+\-@]"  # A spreadsheet runs such a cell as a formula, unless an apostrophe is put first.


def read_captions(source: Path, say: Say) -> Iterator[tuple[Path, Description]]:
    for place, file, fields in _single_media(source, say):
        try:
            qa = fields.get("qa") or ()
            pairs = msgspec.convert(msgspec.json.decode(qa) if isinstance(qa, str) else qa, tuple[Pair, ...])
        except ValueError:
            say(f"Left out {place}: `qa` is not a list of objects with `question` and `answer`")
            continue
        if caption := _text(fields.get("caption")):
            yield file, Description(caption, tuple(Pair(_text(p.question), _text(p.answer)) for p in pairs))
        else:
            say(f"Left out {place}: it has no `caption`")


def synthesise(source: Path, output: Path, teacher: ChatModel, policy: Policy, say: Say) -> int:
    """Add to `output` each file of the source that it lacks, so that a stopped run resumes."""
    if not teacher.sees_images:
        raise Misconfigured(f"the teacher {teacher.name} does not see pictures")
    resumed = output.is_file() and output.stat().st_size > 0
    done = {file for file, _ in read_captions(output, say)} if resumed else set()
    if resumed and not done:
        raise Misconfigured(f"--output {output}: it exists, and is no set of captions")
    files: dict[Path, None] = {}
    for row in read_files(source):
        if row.error:
            say(f"Left out {row.place}: {row.error}")
        files |= dict.fromkeys(row.media)
    if not files:
        raise Misconfigured(f"{source}: it holds no pictures or clips")
    wanted = [file for file in files if file not in done]
    captioner, written = Captioner.of(policy, small=False), 0
    with _open(output, "a", ".jsonl") as stream:
        if resumed and not output.read_bytes().endswith(b"\n"):
            stream.write("\n")
        for start in track(range(0, len(wanted), BATCH), "Captioning", console=Console(stderr=True)):
            pictures = _pictures_of(wanted[start : start + BATCH], say)
            descriptions = describe(teacher, captioner, list(pictures.values()))
            for file, description in zip(pictures, descriptions, strict=True):
                if description:
                    stream.write(_line(file, description, output))
                    written += 1
                else:
                    say(f"Left out {file}: the teacher would not describe it")
            stream.flush()
    return written


def export_sheet(source: Path, output: Path, say: Say) -> int:
    rows = [
        (_relative(file, output), re.sub(f"^(?={_FORMULA})", "'", description.caption), "")
        for file, description in read_captions(source, say)
    ]
    if not rows:
        raise Misconfigured(f"{source}: no row has a file in `media` and a `caption`")
    # Without the byte order mark, Excel takes it for a legacy encoding.
    with _open(output, "w", ".csv", "utf-8-sig") as stream:
        csv.writer(stream).writerows([("media", "caption", "correction"), *rows])
    return len(rows)


def import_sheet(sheet: Path, output: Path, say: Say) -> int:
    """Import only the rows that someone has checked: those with a `correction`, or `ok` in its place."""
    lines = []
    for _, file, fields in _single_media(sheet, say):
        caption = _text(fields.get("correction"))
        if caption.lower().rstrip(".") == ACCEPTED:
            caption = _text(fields.get("caption"))
        if caption:
            lines.append(_line(file, Description(re.sub(f"^'(?={_FORMULA})", "", caption)), output))
    if not lines:
        raise Misconfigured(
            f"{sheet}: no row has a `correction`; write `{ACCEPTED}` there to accept a caption"
        )
    with _open(output, "w", ".jsonl") as stream:
        stream.writelines(lines)
    return len(lines)


def _single_media(source: Path, say: Say) -> Iterator[tuple[str, Path, Mapping[str, object]]]:
    for row in read_files(source):
        if row.error or len(row.media) != 1:
            say(f"Left out {row.place}: {row.error or 'it must have one file in `media`'}")
        else:
            yield row.place, row.media[0], row.fields


def _pictures_of(files: Sequence[Path], say: Say) -> dict[Path, list[Image]]:
    with TemporaryDirectory(prefix="skysieve-frames-") as scratch:
        return {file: open_pictures(own) for file, own in extract_frames(files, Path(scratch), say).items()}


def _text(value: object) -> str:
    return " ".join(storable(value).split()) if isinstance(value, str) else ""


def _relative(file: Path, table: Path) -> str:
    """The leading dot also stops a spreadsheet from running a file's name as a formula."""
    path = Path(os.path.relpath(file, table.resolve().parent)).as_posix()
    return path if path.startswith("../") else f"./{path}"


def _line(file: Path, description: Description, table: Path) -> str:
    return json.dumps({"media": [_relative(file, table)], **msgspec.to_builtins(description)}) + "\n"


def _open(path: Path, mode: str, suffix: str, encoding: str = "utf-8") -> IO[str]:
    if path.suffix.lower() != suffix:
        raise Misconfigured(f"--output {path}: the name must end in {suffix}")
    # Only a set of captions is ever added to, and no file is replaced.
    check_file(path, "a set of captions to add to", lambda line: mode == "a" and b'"caption"' in line)
    return path.open(mode, encoding=encoding, newline="")
