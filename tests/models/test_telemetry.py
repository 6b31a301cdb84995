import os
import subprocess
import sys

from tests.support import ROOT


def test_no_library_reports_on_the_machine(tmp_path):
    """With telemetry, importing ONNX Runtime leaves a device id and a queue of events in the home folder."""
    code = "import models.text.session, huggingface_hub.constants as hub; print(hub.HF_HUB_DISABLE_TELEMETRY)"
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True)
    assert result.stdout.split() == [b"True"]
    assert not list(tmp_path.iterdir())
