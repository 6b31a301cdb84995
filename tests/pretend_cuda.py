"""A pretend CUDA device, so that the code which only a GPU runs can be tested on a CPU.

Tensors keep their real values in host memory, and a mark on their storage says that they are on the device.
Like a real GPU, it refuses to mix devices, runs out of memory, can lose its context, and replays graphs
without running any Python. It cannot show that a real kernel is right or fast, and it compiles nothing.

    with PretendCuda():
        engine = load_model(name)

`python -m tests.pretend_cuda ARGUMENTS` runs `skysieve ARGUMENTS` on it.
"""

import threading
import weakref
from collections import Counter
from contextlib import ExitStack, nullcontext
from itertools import pairwise
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

CUDA = torch.device("cuda", 0)
PROPERTIES = {"device": CUDA, "is_cpu": False, "is_cuda": True}
READS = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
MATRIX_PRODUCTS = {"linear", "conv1d", "conv2d", "scaled_dot_product_attention"}
ACROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


class PretendCuda:
    """Applies to the thread that enters it, and to the threads that are started meanwhile."""

    def __init__(self, memory_gib=8, *, bf16=True):
        self.total_bytes, self.used_bytes = int(memory_gib * 2**30), 0
        self.bf16 = bf16
        self.dead = False  # Set it, and all later work on the device fails.
        self.counts = Counter()  # Of "captures", "replays" and calls of the "varlen" kernel.
        self.state = threading.local()

    def __enter__(self):
        run_thread = threading.Thread.run

        def run_on_device(thread):
            with _Placement(self):
                run_thread(thread)

        functions = {
            "is_available": lambda: True,
            "is_bf16_supported": lambda **_: self.bf16,
            "get_device_name": lambda *_: "a pretend GPU",
            "mem_get_info": lambda *_: (self.total_bytes - self.used_bytes, self.total_bytes),
            "memory_reserved": lambda *_: self.used_bytes,
            "memory_allocated": lambda *_: self.used_bytes,
            "is_current_stream_capturing": lambda: self.capturing,
            "CUDAGraph": type("CUDAGraph", (Graph,), {"_gpu": self}),
            "Stream": Stream,
            "current_stream": Stream,
            "stream": nullcontext,
        }
        self._exit = ExitStack()
        self._exit.enter_context(patch.multiple(torch.cuda, **functions))
        self._exit.enter_context(patch.object(torch, "compile", lambda function, **_: function))
        self._exit.enter_context(patch.object(threading.Thread, "run", run_on_device))
        kernels = self._exit.enter_context(torch.library._scoped_library("aten", "IMPL"))
        kernels.impl("_flash_attention_forward", self._flash_varlen, "CPU")
        kernels.impl("_scaled_dot_product_flash_attention", _flash, "CPU")
        self._exit.enter_context(_Placement(self))
        return self

    def __exit__(self, *error):
        self._exit.close()

    @property
    def capturing(self):
        return getattr(self.state, "capturing", False)

    def adopt(self, tensor):
        """Mark a tensor's storage, and with it every view, as being on the device."""
        storage = _storage(tensor)
        if not _on_device(tensor):
            if self.used_bytes + storage.nbytes() > self.total_bytes:
                raise torch.OutOfMemoryError("CUDA out of memory")
            storage.on_pretend_cuda = True
            self._account(storage.nbytes())
            weakref.finalize(storage, self._account, -storage.nbytes())

    def _account(self, size):
        self.used_bytes += size

    def _flash_varlen(self, *arguments, **options):
        self.counts["varlen"] += 1
        return flash_varlen(*arguments, **options)


class _Placement(TorchFunctionMode):
    """Runs each torch function on the CPU, and works out which device its results would be on."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        if function is torch.device or name == "_parse_to":
            return function(*arguments, **options)
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            pretended = attribute in PROPERTIES and _on_device(arguments[0])
            return PROPERTIES[attribute] if pretended else function(*arguments)

        tensors = _tensors((arguments, options))
        from_device, to_device = any(map(_on_device, tensors)), _destination(name, arguments, options)
        if (from_device or to_device) and self._gpu.dead:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if from_device and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        uploads = to_device and (name in ("tensor", "as_tensor", "to") and not from_device)
        if self._gpu.capturing and (uploads or (from_device and (name in READS or to_device is False))):
            raise RuntimeError(f"CUDA error: {name} is not permitted when the stream is capturing")
        if to_device is None:
            to_device = from_device and _check_devices(name, arguments, tensors)

        if name in ("to", "cuda"):
            arguments = tree_map(lambda value: "cpu" if _is_device(value) else value, arguments)
        if _is_device(options.get("device")):
            options = options | {"device": "cpu"}
        if from_device and name in MATRIX_PRODUCTS:
            result = _in_fp32(function, *arguments, **options).to(tensors[0].dtype)
        else:
            result = (Tensor.cpu if name == "cuda" else function)(*arguments, **options)
        if name in ("to", "cpu", "cuda", "as_tensor") and to_device != from_device:
            result = result.clone()
        if to_device:
            for tensor in _tensors(result):
                self._gpu.adopt(tensor)
        return result


def _destination(name, arguments, options):
    """Whether a call asks for its result on the device. None if it names no device."""
    if name in ("cpu", "cuda"):
        return name == "cuda"
    named = [options.get("device"), *(arguments[1:] if name == "to" else ())]
    for value in named:
        if isinstance(value, Tensor):
            return _on_device(value)
        if _is_device(value):
            return str(value).startswith("cuda")
    return None


def _check_devices(name, arguments, tensors):
    """Apply torch's rules to a call that has a tensor on the device. Return whether its result is there."""
    if name in ACROSS_DEVICES:
        return _on_device(arguments[0])
    if name in ("__getitem__", "__setitem__"):  # Only indices may come from the host.
        tensors = _tensors([arguments[0], *arguments[2:]])
        if not _on_device(arguments[0]) and any(index.ndim for index in _tensors(arguments[1])):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        return _on_device(arguments[0])
    if any(tensor.ndim and not _on_device(tensor) for tensor in tensors):
        raise RuntimeError(f"{name}: Expected all tensors to be on the same device, but found cuda:0 and cpu")
    return True


def _in_fp32(function, *arguments, **options):
    """A GPU accumulates half-precision products in fp32. On most CPUs, that is also many times faster."""
    floats = [tensor for tensor in _tensors((arguments, options)) if tensor.is_floating_point()]
    if len({tensor.dtype for tensor in floats}) > 1:
        raise RuntimeError(f"{function}: expected all tensors to have the same dtype")
    arguments, options = tree_map_only(
        Tensor, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor, (arguments, options)
    )
    return function(*arguments, **options)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _storage(tensor):
    return torch.func.debug_unwrap(tensor).untyped_storage()  # transformers builds some masks under `vmap`.


def _on_device(tensor):
    return hasattr(_storage(tensor), "on_pretend_cuda")


def _is_device(value):
    return isinstance(value, str | torch.device) and str(value).startswith(("cpu", "cuda"))


class Stream:
    def wait_stream(self, other):
        """All work is done by the time that its call returns."""


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the captured operations on the memory that they used then."""

    _gpu: PretendCuda

    def __init__(self):
        super().__init__()
        self._operations = []

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._gpu.counts["captures"] += 1
        self._gpu.state.capturing = True
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        self._gpu.state.capturing = False

    def pool(self):
        return None

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self._operations.append((operation, arguments, options or {}, _tensors(result)))
        return result

    def replay(self):
        self._gpu.counts["replays"] += 1
        with torch._C.DisableTorchFunction():
            for operation, arguments, options, outputs in self._operations:
                for output, new in zip(outputs, _tensors(operation(*arguments, **options)), strict=True):
                    if output.data_ptr() != new.data_ptr():
                        output.copy_(new)


def flash_varlen(query, key, value, cu_q, cu_k, max_q, max_k, dropout, causal, debug, **options):
    """What torch's `mha_varlen_fwd` requires and returns, computed by plain arithmetic."""
    used = cu_k.diff() if options.get("seqused_k") is None else options["seqused_k"]
    assert all(each.dtype == torch.int32 and each.is_contiguous() for each in (cu_q, cu_k, used))
    assert all(each.ndim == 3 and each.stride(-1) == 1 for each in (query, key, value))
    assert query.shape[-1] % 8 == 0 and len(cu_q) == len(cu_k) == len(used) + 1
    assert cu_q[-1] == len(query) and (cu_k[:-1] + used).max() <= len(key)
    assert cu_q.diff().max() <= max_q and used.max() <= max_k
    outputs, lses = [], []
    for (first, last), start, count in zip(pairwise(cu_q.tolist()), cu_k[:-1], used, strict=True):
        q = query[first:last].transpose(0, 1).float()
        k, v = (t[start : start + count].transpose(0, 1).float() for t in (key, value))
        k, v = (t.repeat_interleave(len(q) // len(t), 0) for t in (k, v))
        scores = q @ k.mT * options["scale"]
        if causal:
            scores.masked_fill_(torch.ones(scores.shape[1:], dtype=torch.bool).triu(1), -torch.inf)
        outputs.append((scores.softmax(-1) @ v).transpose(0, 1))
        lses.append(scores.logsumexp(-1))
    return torch.cat(outputs).to(query.dtype), torch.cat(lses, 1), *(torch.empty(0) for _ in range(3))


def _flash(query, key, value, dropout=0.0, causal=False, debug=False, *, scale=None):
    assert query.dtype in (torch.bfloat16, torch.float16)
    kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    unused = [torch.empty(0) for _ in range(5)]
    output, lse = _in_fp32(kernel, query, key, value, dropout, causal, scale=scale)
    return output.to(query.dtype), lse, *unused[:2], 0, 0, *unused[2:]


if __name__ == "__main__":
    from workers.cli import main

    with PretendCuda(memory_gib=12):
        main()
