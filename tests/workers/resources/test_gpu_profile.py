import pytest
import torch

from streams.errors import Misconfigured
from tests.models.engine.families import llama, save
from tests.pretend_cuda import PretendCuda
from workers.resources.models import Models
from workers.settings import Settings

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def test_the_gpu_profile_loads_its_model_on_a_gpu_and_nowhere_else(tmp_path):
    models, name = Models(Settings(state=tmp_path, profile="gpu")), str(save(llama, tmp_path))
    with pytest.raises(Misconfigured, match="the gpu profile needs a usable GPU"):
        models.chat(name)
    with PretendCuda():
        assert models.chat(name).model.device.type == "cuda"
