import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import ROOT


@pytest.mark.skipif(not find_spec("triton"), reason="this build of PyTorch has no Triton")
def test_a_command_that_has_loaded_triton_exits_without_a_report_of_leaks():
    command = [sys.executable, "-c", "import triton, workers.cli; workers.cli.main()", "--help"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr == ""
