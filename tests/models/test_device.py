from weakref import WeakSet

import pytest
import torch

from models.device import DeviceFull, guarded, in_batches, require_gpu
from streams.errors import Misconfigured, Unavailable

OUT_OF_MEMORY = [
    torch.OutOfMemoryError(),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
]


@pytest.mark.parametrize("error", OUT_OF_MEMORY, ids=repr)
def test_a_batch_that_runs_out_of_memory_is_freed_and_halved(error):
    held = WeakSet()

    def double(batch):
        assert not held
        numbers = torch.tensor(batch)
        if len(batch) > 2:
            held.add(numbers)
            raise type(error)(*error.args)
        return (2 * numbers).tolist()

    assert list(in_batches(double, range(11), 8)) == list(range(0, 22, 2))


def test_an_item_that_does_not_fit_alone_makes_the_worker_wait():
    def full(_):
        raise torch.OutOfMemoryError

    with pytest.raises(DeviceFull) as raised:
        list(in_batches(full, range(3), 8))
    assert isinstance(raised.value, Unavailable)


def test_an_error_on_a_live_device_is_the_callers():
    with pytest.raises(RuntimeError, match="must match"):
        guarded(lambda: torch.ones(2) + torch.ones(3))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_missing_gpu_is_refused_in_one_line_with_the_reason():
    with pytest.raises(
        Misconfigured, match=r"^the gpu profile needs a usable GPU: .*(NVIDIA|CUDA).*profile.$"
    ):
        require_gpu()
