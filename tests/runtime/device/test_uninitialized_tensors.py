"""A kernel that uses what torch.empty made, before anything has written there."""

import pytest

import warplab as wl
from support.faults import cpp, fault
from warplab.runtime.device.uninitialized_tensors import PATTERN

torch = pytest.importorskip("torch")


def add_one(x, ctype="float"):
    cpp("x[threadIdx.x] += 1;", f"{ctype}* x")((1,), (x.numel(),), (x,))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.empty(8),
        lambda: torch.empty_like(torch.ones(8)),
        lambda: torch.ones(2).new_empty(8),
        lambda: torch.empty_strided((8,), (1,)),
        lambda: torch.Tensor(8),
        lambda: torch.empty(8).clone(),
    ],
)
def test_each_way_to_make_one(make):
    fault(wl.UninitializedError, lambda: add_one(make()), "x[0]", "torch.empty")
    add_one(x := make().zero_())
    assert (x == 1).all()


@pytest.mark.parametrize(
    ("dtype", "ctype"), [("int32", "int"), ("float64", "double"), ("uint8", "unsigned char")]
)
def test_other_types(dtype, ctype):
    x = torch.empty(8, dtype=getattr(torch, dtype))
    fault(wl.UninitializedError, lambda: add_one(x, ctype), "x[0]")


def test_it_is_followed_element_by_element_and_from_launch_to_launch():
    x = torch.empty(8)
    x[:3] = 1
    cpp("x[3 + threadIdx.x] = 1;", "float* x")((1,), (4,), (x,))
    add_one(x[:7])
    assert (x[:7] == 2).all() and x[7].isnan()
    fault(wl.UninitializedError, lambda: add_one(x), "x[7]")


def test_values_that_look_unset_are_not():
    add_one(x := torch.tensor([1, PATTERN, 2, -1], dtype=torch.int32), "int")
    assert x[1] == PATTERN + 1
    add_one(torch.full((4,), torch.nan))
