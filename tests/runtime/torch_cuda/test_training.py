"""Modules, autograd, optimisers, autocast, random numbers and custom operators on the device."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import attention
from torch.utils.checkpoint import checkpoint

from warplab.errors import UnsupportedError
from warplab.runtime.torch_cuda.placement import say_once


def trained(model, device, **options):
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    tokens = torch.arange(8, device=device).view(2, 4)
    for _ in range(2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert {p.grad.device.type for p in model.parameters()} == {device}
    return [p.cpu() for p in model.parameters()]


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"foreach": False}])
def test_training_gives_what_the_cpu_gives(options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(8, 8), layer, nn.BatchNorm1d(4), nn.Linear(8, 8))
    torch.testing.assert_close(trained(model, "cuda", **options), trained(model, "cpu", **options))


def test_a_gradient_is_where_its_tensor_is():
    host, scale = torch.ones(3, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    weight = torch.ones(3, device="cuda", requires_grad=True)
    (scale * host[1:].exp().cuda() * weight[1:]).cpu().sum().backward()
    assert [x.grad.is_cuda for x in (host, scale, weight)] == [False, False, True]
    assert torch.autograd.grad(weight.sum(), weight)[0].is_cuda
    assert torch.func.grad(lambda x: x.sin().sum())(weight).is_cuda
    assert nn.LSTM(3, 2).cuda()(weight[None])[0].is_cuda


def test_a_custom_function_and_a_hook_see_the_device():
    seen = []

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return 2 * x, 3 * x

        @staticmethod
        def backward(ctx, used, unused):
            made = torch.full((2,), 2.0, device=used.device)
            seen.extend(x.is_cuda for x in (used, unused, made, *ctx.saved_tensors))
            seen.append(not torch.ones(2).is_cuda)
            return used * made

    x = torch.ones(2, device="cuda", requires_grad=True)
    x.register_hook(lambda gradient: seen.append(gradient.is_cuda))
    Twice.apply(x)[0].sum().backward()
    assert seen == [True] * 6 and x.grad.tolist() == [2, 2]


def test_a_custom_operator_runs_its_cuda_kernel():
    @torch.library.custom_op("warplab_tests::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return x * torch.full((2,), 2.0, device=x.device)

    @torch.library.custom_op("warplab_tests::on_cpu", mutates_args=(), device_types="cpu")
    def on_cpu(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    twice.register_autograd(lambda ctx, gradient: twice(gradient))
    x = torch.ones(2, device="cuda", requires_grad=True)
    torch.ops.warplab_tests.twice(twice(x)).sum().backward()
    assert x.grad.is_cuda and x.grad.tolist() == [4, 4]
    assert not on_cpu(torch.ones(2)).is_cuda
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        twice(torch.ones(2))
    with pytest.raises(NotImplementedError, match="'CUDA' backend"):
        on_cpu(x)


def test_autocast_has_cudas_types_and_leaves_the_cpu_alone():
    x, layer = torch.ones(2, 2, device="cuda"), nn.Linear(2, 2).cuda()
    scaler, optimizer = torch.amp.GradScaler(init_scale=4), torch.optim.SGD(layer.parameters(), 1)
    with torch.autocast("cuda"):
        y = layer(x)
        types = [each.dtype for each in (y, y.relu(), y.softmax(0), y.sum(), x.cpu() @ x.cpu())]
    assert types == [torch.half] * 2 + [torch.float] * 3
    with torch.autocast("cpu"):
        assert layer(x).dtype == torch.float
    before = layer.bias.clone()
    scaler.scale(y.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    torch.testing.assert_close(layer.bias, before - 2)


def test_the_device_has_its_own_random_numbers():
    torch.manual_seed(1)
    first, on_host = torch.rand(4, device="cuda"), torch.rand(4)
    torch.manual_seed(1)
    assert torch.equal(torch.rand(4), on_host) and torch.equal(torch.rand_like(first), first)
    assert not torch.equal(torch.rand_like(first), first)
    # On a GPU, one seed gives other numbers than on the CPU.
    assert not torch.equal(first.cpu(), on_host)
    generator = torch.Generator(device="cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator) and generator.initial_seed() == 1
    assert torch.equal(torch.rand(4, device="cuda", generator=generator), first)
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        torch.rand(4, device="cuda", generator=torch.Generator())


def test_a_checkpoint_draws_the_same_mask_again():
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(nn.functional.dropout, x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)


@pytest.mark.slow
def test_the_compiler_takes_only_cpu_tensors():
    compiled = torch.compile(lambda x: x.sin() + 1, backend="aot_eager", fullgraph=True)
    assert compiled(torch.zeros(2)).tolist() == [1, 1]
    for size in (2, 3):
        with pytest.raises(UnsupportedError, match=r"torch\.compile"):
            compiled(torch.zeros(size, device="cuda"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_and_a_chosen_attention_kernel():
    x = torch.ones(1, 1, 2, 2, device="cuda")
    assert torch.jit.script(nn.Linear(2, 2).cuda())(x).is_cuda
    with attention.sdpa_kernel(attention.SDPBackend.EFFICIENT_ATTENTION):
        assert torch.equal(nn.functional.scaled_dot_product_attention(x, x, x), x)


def test_the_profiler_records_only_the_cpu(capsys):
    say_once.cache_clear()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.ones(2, device="cuda").exp()
    assert "Self CUDA" not in profile.key_averages().table()
    assert "records only the CPU" in capsys.readouterr().err and not profile.profiler.use_device


def test_a_float16_layer_norm_sums_its_gradients_in_float32():
    torch.manual_seed(0)
    x, gradient = torch.randn(2, 1024, 8, device="cuda").half()
    narrow, wide = nn.LayerNorm(8).cuda().half(), nn.LayerNorm(8).cuda().double()
    narrow(x).backward(gradient)
    wide(x.double()).backward(gradient.double())
    for ours, exact in zip(narrow.parameters(), wide.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, exact.grad.half())
