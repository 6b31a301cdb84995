import pytest
import torch

from streams.errors import Misconfigured
from tests.media import encoded, scenery
from tests.models.engine.families import llama, save
from tests.pretend_cuda import PretendCuda
from tests.processes import Skysieve
from workers import cli
from workers.resources.models import Models
from workers.settings import Settings

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def test_the_gpu_profile_loads_its_model_on_a_gpu_and_nowhere_else(tmp_path):
    models, name = Models(Settings(state=tmp_path, profile="gpu")), str(save(llama, tmp_path))
    with pytest.raises(Misconfigured, match="the gpu profile needs a usable GPU"):
        models.chat(name)
    with PretendCuda():
        assert models.chat(name).model.device.type == "cuda"


class OnFailingGpu(Skysieve):
    module = "tests.workers.resources.test_gpu_profile"


@pytest.mark.slow
def test_a_context_that_dies_under_siglip_ends_the_process_and_blames_no_post(tmp_path):
    (picture := tmp_path / "picture.png").write_bytes(encoded(scenery(0)))
    settings = {"state": tmp_path / "state", "profile": "gpu", "model": save(llama, tmp_path / "model")}
    run = OnFailingGpu("run", picture, **settings, judge="classifier").finish(1)

    assert '"device":"a pretend GPU"' in run.stderr
    assert "skysieve: the GPU no longer responds" in run.stderr
    assert "dead letter" not in run.stderr


if __name__ == "__main__":

    class Failing(Models):
        def media_reader(self, now):
            reader = super().media_reader(now)
            siglip = reader._screener._embedder._vision.model
            siglip.register_forward_pre_hook(lambda *_: setattr(gpu, "dead", True))
            return reader

    with PretendCuda() as gpu:
        cli.main(Failing)
