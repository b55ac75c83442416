"""Lab 29's engines on a real GPU, with RANDOM weights of distilgpt2's shape and so no network.

With `pytest -s`, it prints each engine's measured and predicted times.
"""

import pytest

import warplab as wl
from support.random_gpt2 import ENGINES, assert_agrees, lab, random_gpt2
from warplab.course.gpt2 import weights_of
from warplab.course.token_cost import token_cost

pytestmark = pytest.mark.usefixtures("real_gpu")


@pytest.fixture
def model(real_gpu):
    pytest.importorskip("transformers", reason="the reference model comes from transformers")
    return random_gpt2(width=768, blocks=6, vocabulary=50257)


@pytest.mark.parametrize("Engine", ENGINES)
def test_a_full_text_has_the_logits_of_transformers_with_random_weights(Engine, model):
    assert_agrees(Engine, model, [464, 14162, 835, 284, 2193], lab.CONTEXT - 5)


def test_a_token_is_measured_from_python_and_as_a_graph_with_random_weights(model):
    costs = [token_cost(Engine(weights_of(model)), lab.CONTEXT - 2) for Engine in ENGINES]
    for Engine, cost in zip(ENGINES, costs, strict=True):
        print(f"\n{Engine.__name__}, with random weights\n{cost}")
        assert cost.timing is cost.in_graph
        assert (cost.in_graph.kind, cost.from_python.kind) == ("measured", "measured")
    print(wl.gain("capstone.speed", costs[0].timing, costs[-1].timing))
    print(wl.gain("capstone.beyond_matvec", costs[1].timing, costs[-1].timing))
