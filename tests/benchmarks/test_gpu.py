"""`make gpu` is seldom run on a GPU, so its rehearsal must always work."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest
import torch

from benchmarks.gpu.__main__ import STEPS, Step, run_step
from tests.support import ROOT

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU it is no rehearsal")
NOT_FOR_THE_ENGINE = ["av", "faiss", "msgspec", "onnx", "onnxruntime", "orjson", "sqlalchemy", "workers"]


def rehearse(step, output, **variables):
    command = [sys.executable, "-m", "benchmarks.gpu", step, "--output", output]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "this is a rehearsal" in done.stdout
    return json.loads(output.read_text())


def test_the_engine_is_rehearsed_without_the_rest_of_the_product_and_appended_to_the_file(tmp_path):
    hide = f"import sys; sys.modules.update(dict.fromkeys({NOT_FOR_THE_ENGINE}))"
    (tmp_path / "sitecustomize.py").write_text(hide)
    (tmp_path / "gpu.json").write_text('[{"step": "earlier"}]')
    earlier, record = rehearse("engine/text", tmp_path / "gpu.json", PYTHONPATH=str(tmp_path))

    assert (earlier["step"], record["status"], record["rehearsal"]) == ("earlier", "ok", True)
    start_up, *calls = record["figures"]
    assert start_up["optimizations"] == ["packed"]
    assert [(call["per_second"] > 0, call["warnings"]) for call in calls] == [(True, {})] * 2


@pytest.mark.slow
def test_the_run_is_rehearsed_with_every_pool(tmp_path):
    (record,) = rehearse("run-low/11", tmp_path / "gpu.json")
    (figures,) = record["figures"]

    assert figures["text"]["posts"] > figures["photos"]["posts"] > 0
    assert figures["text"]["unjudged"] == figures["photos"]["unjudged"] == 0
    assert {"risk", "actor", "decode", "vision", "ledger"} <= figures["pool_busy"].keys()
    assert figures["pool_busy"]["caption"] > 0


@pytest.mark.parametrize(("ending", "status"), [("exit(1)", "failed"), ("time.sleep(600)", "timed out")])
def test_a_step_that_fails_or_hangs_keeps_the_figures_that_it_had_taken(ending, status):
    script = f"import time; print('figure 7', flush=True); {ending}"
    record = run_step(Step("stage/step", 3, ["-S", "-c", "from sys import exit; " + script]), {})
    assert (record["status"], record["figures"]) == (status, [7])


def test_the_deadlines_of_a_stage_add_up_to_less_than_nine_minutes():
    seconds = Counter()
    for step in STEPS:
        seconds[step.name.partition("/")[0]] += step.deadline_s
    assert max(seconds.values()) <= 520
