from itertools import accumulate

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from models.engine.attention import Sequences, attend, looped_varlen


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8))
@settings(max_examples=40)
def test_packed_prompts_see_only_their_own_past(lengths):
    torch.manual_seed(0)
    tensors = [torch.randn(sum(lengths), heads, 8) for heads in (4, 2, 2)]
    bounds = torch.tensor([0, *accumulate(lengths)])
    output, _ = looped_varlen(*tensors, 0.3, Sequences(bounds, bounds, 40, 40, causal=True))

    for found, *own in zip(*(t.transpose(0, 1).split(lengths, 1) for t in (output, *tensors)), strict=True):
        expected = scaled_dot_product_attention(*own, is_causal=True, scale=0.3, enable_gqa=True)
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_gpu_branches_take_these_arguments_and_give_these_shapes(dtype):
    """The meta device checks signatures and shapes against torch's own, and computes nothing."""
    query = torch.empty(9, 3, 64, dtype=dtype, device="meta")
    output, lse = attend(query, query, query, 0.3, causal=True)

    assert (output.shape, output.dtype) == (query.shape, dtype)
    assert (lse.shape, lse.dtype) == ((9, 3), torch.float32)
