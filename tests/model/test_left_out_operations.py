"""A predicted time that leaves out PyTorch's own operations says so beside the number."""

import pytest
import torch

import warplab as wl
from support.kernels.small_kernels import use_gpu
from warplab.course.checking.gains import _of_times
from warplab.course.goal import Goal

DOUBLE = wl.RawKernel(
    'extern "C" __global__ void k(const float* x, float* y) { y[threadIdx.x] = 2 * *x; }',
    "k",
)
WORDS = " without PyTorch's own 2 operations (exp, add)"


def only_a_kernel(x):
    y = torch.empty_like(x)
    DOUBLE((1,), (32,), (x.view(-1).contiguous(), y[:]))
    return y


def mixed(x):
    return only_a_kernel(x.exp()) + 1


@torch.library.custom_op("warplab_tests::plain", mutates_args=())
def plain_operator(x: torch.Tensor) -> torch.Tensor:
    return only_a_kernel(x)


@torch.library.custom_op("warplab_tests::mixed", mutates_args=())
def mixed_operator(x: torch.Tensor) -> torch.Tensor:
    return mixed(x)


@pytest.fixture
def x():
    use_gpu("T4")
    return torch.ones(32)


@pytest.mark.parametrize("function", [only_a_kernel, plain_operator])
def test_views_and_empty_tensors_are_no_work(function, x):
    assert wl.bench(function, x).left_out is None


@pytest.mark.parametrize("function", [mixed, mixed_operator])
def test_a_time_says_what_it_leaves_out(function, x):
    timing = wl.bench(function, x)
    assert repr(timing).startswith(timing.duration + WORDS) and timing.caveat is None


def test_so_do_profiles_and_gains_in_text_and_html(x):
    profile = wl.profile(mixed, x)
    gain = _of_times(Goal("toy", "Toy", 1), wl.bench(only_a_kernel, x), profile.predicted)
    for shown in (profile, gain):
        for text in (repr(shown), shown._repr_html_().replace("&#x27;", "'")):
            assert text.count(WORDS) == 1 and profile.predicted.duration + WORDS in text


def test_a_compiled_function_is_seen_into_and_still_compiles_afterwards(x):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    compiled = torch.compile(lambda x: x.exp() + 1, backend=backend, fullgraph=True)
    assert wl.bench(lambda x: only_a_kernel(compiled(x)), x).omission == WORDS
    compiled(x)
    assert len(graphs) == 1
