"""Runs every check and takes every figure that needs a GPU. Without one, it rehearses at a tiny geometry.

    python -m benchmarks.gpu [STAGE or STAGE/STEP ...]

Each stage ends within 9 minutes. Each step is a process of its own with a deadline, so a failure costs only
that step's figures. The weights are random, at the real sizes, so nothing is downloaded unless --model is
given. It exits 1 if a step fails.

agreement
    Compares every path of the engine with the stock model, and fails if an optimization was dropped.
engine, 32b, stock
    Count verdicts and captions a second, from 8B, from 32B, and through stock generate(). The policy has
    4,096 tokens, a post 78 on average, and a caption 200.
run-low, run-high
    Run every pool for 45 s, at 11, 22, 45 and 90 posts a second. Of every 45 posts, 6 have photos and 1 a
    30 s video, and the judge reads all. A rate is held if every post is judged, no backlog grows, and text
    takes under 2 s at the 99th percentile. With random weights, answers are scripted after the work is done.

Only the run stages need skysieve installed. The others need torch 2.11, torchvision, transformers 5.17,
structlog, pytest and num2words.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DESCRIBE_MACHINE = """
import json, torch, transformers
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print(json.dumps({"gpu": gpu, "torch": torch.__version__, "transformers": transformers.__version__}))
"""


class Step(NamedTuple):
    name: str
    deadline_s: int
    arguments: list[str]  # Of `python`.


def agreement(name, selection):
    # The shared fixtures import the whole product, and the test with real weights needs a download.
    options = ["--noconftest", "-q", "-k", f"({selection}) and not real_weights"]
    return Step(f"agreement/{name}", 260, ["-m", "pytest", *options, "tests/models/engine/test_agreement.py"])


def measure(name, deadline_s, module, *arguments):
    return Step(name, deadline_s, ["-m", f"benchmarks.gpu.{module}", *map(str, arguments)])


STEPS = [
    agreement("qwen", "qwen3_vl"),
    agreement("others", "not qwen3_vl"),
    # The first of these also fills torch.compile's cache on disk.
    measure("engine/text", 200, "engine", "text"),
    measure("engine/photos", 160, "engine", "photos"),
    measure("engine/video", 160, "engine", "video"),
    *(measure(f"run-low/{rate}", 260, "pipeline", rate) for rate in (11, 22)),
    *(measure(f"run-high/{rate}", 260, "pipeline", rate) for rate in (45, 90)),
    *(measure(f"32b/{work}", 260, "engine", work, "--geometry", "32b") for work in ("text", "photos")),
    *(measure(f"stock/{work}", 170, "engine", work, "--stock") for work in ("text", "photos", "video")),
]


def run_step(step, variables):
    """Return how the step ended, and the figures that it printed as JSON lines before that."""
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryDirectory() as scratch:
        process = subprocess.Popen(
            [sys.executable, *step.arguments],
            cwd=ROOT,
            env=os.environ | variables | {"GPU_BENCHMARK_SCRATCH": scratch},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            status = "failed" if process.wait(step.deadline_s) else "ok"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            with suppress(ProcessLookupError):  # Its children must not keep the GPU's memory either.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        lines = output.read().splitlines()
    return {
        "step": step.name,
        "status": status,
        "seconds": round(time.monotonic() - started, 1),
        "figures": [json.loads(line.removeprefix("figure ")) for line in lines if line.startswith("figure ")],
        "output": [line for line in lines if line.strip() and not line.startswith("figure ")][-40:],
    }


def append(path, record):
    records = json.loads(path.read_text()) if path.exists() else []
    path.write_text(json.dumps([*records, record], indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    stages = dict.fromkeys(step.name.partition("/")[0] for step in STEPS)
    parser.add_argument("only", nargs="*", metavar="STAGE", help=f"{', '.join(stages)}; by default all")
    parser.add_argument(
        "--model", default="", help="a name or folder of real weights, in place of random ones"
    )
    parser.add_argument("--data", type=Path, help="the sample data, for `run` to send real posts and media")
    parser.add_argument("--output", type=Path, default=Path("gpu.json"), help="the JSON file to append to")
    options = parser.parse_args()
    if unknown := set(options.only) - {*stages, *(step.name for step in STEPS)}:
        parser.error(f"there is no stage or step {unknown.pop()}")

    machine = json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE_MACHINE]))
    if not machine["gpu"]:
        weights = options.model or "a tiny geometry"
        print(f"There is no GPU, so this is a rehearsal on the CPU with {weights}. It gives no GPU figure.")
    model = (
        str(Path(options.model).resolve())
        if options.model and Path(options.model).exists()
        else options.model
    )
    variables = {
        "GPU_BENCHMARK_MODEL": model,
        "GPU_BENCHMARK_DATA": str(options.data.resolve() if options.data else ""),
    }
    variables["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    variables |= {} if model else {"HF_HUB_OFFLINE": "1"}
    failed = []
    for step in STEPS:
        if options.only and not {step.name, step.name.partition("/")[0]} & set(options.only):
            continue
        record = run_step(step, variables)
        context = {"rehearsal": not machine["gpu"], "weights": model or "random", **machine}
        append(options.output, {"at": datetime.now(UTC).isoformat(timespec="seconds"), **context, **record})
        print(f"{step.name}: {record['status']} after {record['seconds']:g} s")
        for line in [
            *map(json.dumps, record["figures"]),
            *(record["output"] if record["status"] != "ok" else ()),
        ]:
            print(f"    {line}")
        sys.stdout.flush()
        failed += [step.name] if record["status"] != "ok" else []
    print(f"The results are in {options.output}.")
    sys.exit(f"These steps did not succeed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
