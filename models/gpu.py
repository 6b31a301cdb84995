"""Whether there is a GPU, answered without importing torch where that can be avoided."""

import shutil
import sys


def has_gpu() -> bool:
    if "torch" not in sys.modules and not shutil.which("nvidia-smi"):  # There is no driver.
        return False
    import torch

    return torch.cuda.is_available()
