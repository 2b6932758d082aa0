"""The baseline: the constituent Transformer in plain PyTorch, on padded batches."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tensor(array: np.ndarray) -> Tensor:
    return torch.as_tensor(np.array(array), device=DEVICE)


def linear(kernel: np.ndarray, bias: np.ndarray | None = None) -> nn.Linear:
    layer = nn.Linear(*kernel.shape, bias=bias is not None, device=DEVICE)
    layer.weight.data = tensor(kernel).T.contiguous()
    if bias is not None:
        layer.bias.data = tensor(bias)
    return layer


def norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


def split_heads(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    return x.unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4).unbind()


def attention(query: Tensor, key: Tensor, value: Tensor, real_keys: Tensor) -> Tensor:
    mixed = functional.scaled_dot_product_attention(query, key, value, real_keys[:, None, None])
    return mixed.transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self, weights: dict, number: int, heads: int) -> None:
        super().__init__()
        own, mlp = weights[f"attention_{number}"], weights[f"mlp_{number}"]
        self.heads = heads
        self.qkv = linear(np.hstack([own[name]["kernel"] for name in ("query", "key", "value")]))
        self.out, self.up, self.down = (linear(**w) for w in (own["out"], mlp["up"], mlp["down"]))
        if cross := weights.get(f"cross_{number}"):
            self.cross_query = linear(cross["query"])
            self.cross_kv = linear(np.hstack([cross["key"], cross["value"]]))
            self.cross_out = linear(cross["out"], cross["bias"])

    def forward(self, x: Tensor, real: Tensor, memory: tuple | None = None) -> Tensor:
        x = x + self.out(attention(*split_heads(self.qkv(norm(x)), 3, self.heads), real))
        if memory is not None:
            (query,) = split_heads(self.cross_query(norm(x)), 1, self.heads)
            x = x + self.cross_out(attention(query, *memory))
        return x + self.down(functional.gelu(self.up(norm(x))))


class Transformer(nn.Module):
    """Starts from the weights of a jaxunfold EncoderDecoder, and computes the same function."""

    def __init__(self, weights: dict, sizes, compiled: bool) -> None:
        super().__init__()
        encoder = weights["encoder"]
        self.embed_condition, self.embed = linear(**encoder["embed"]), linear(**weights["embed"])
        self.head = linear(**weights["head"])
        self.encoder, self.decoder = (
            nn.ModuleList(Block(source, number, sizes.heads) for number in range(blocks))
            for source, blocks in ((encoder, sizes.encoder_blocks), (weights, sizes.decoder_blocks))
        )
        if compiled:
            for block in (*self.encoder, *self.decoder):
                block.compile(dynamic=True)

    def remember(self, condition: Tensor, real: Tensor) -> list[tuple]:
        x = self.embed_condition(condition)
        for block in self.encoder:
            x = block(x, real)
        x = norm(x)
        return [(*split_heads(block.cross_kv(x), 2, block.heads), real) for block in self.decoder]

    def decode(self, inputs: Tensor, real: Tensor, memory: list[tuple]) -> Tensor:
        x = self.embed(inputs)
        for block, remembered in zip(self.decoder, memory, strict=True):
            x = block(x, real, remembered)
        return self.head(x).float()


def autocast() -> torch.autocast:
    """bfloat16 on a GPU, as jaxunfold uses there."""
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda")


def at_time(inputs: Tensor, x: Tensor, t: Tensor) -> Tensor:
    """The decoder's inputs with new coordinates (the first channels) and time (the last nine)."""
    phase = t * torch.arange(1, 5, device=DEVICE)
    time = torch.cat([t, phase.sin(), phase.cos()], -1).expand(*x.shape[:2], -1)
    return torch.cat([x, inputs[..., 3:-9], time], -1)


class Training:
    """Flow matching with clipped Lion steps and averaged weights. Buckets add their gradients."""

    def __init__(self, network: Transformer) -> None:
        self.network, self.params = network, list(network.parameters())
        self.momentum = [torch.zeros_like(p) for p in self.params]
        self.average = [p.detach().clone() for p in self.params]

    def step(self, buckets: list[tuple[Tensor, ...]]) -> None:
        for inputs, real, condition, real_condition in buckets:
            sample = inputs[..., :3]
            velocity = torch.randn_like(sample) - sample
            t = torch.rand(len(sample), 1, 1, device=DEVICE)
            with autocast():
                memory = self.network.remember(condition, real_condition)
                predicted = self.network.decode(
                    at_time(inputs, sample + t * velocity, t), real, memory
                )
            (((predicted - velocity).square().mean(-1) * real).sum() / real.sum()).backward()
        nn.utils.clip_grad_norm_(self.params, 5.0, foreach=True)
        with torch.no_grad():
            gradients = [p.grad for p in self.params]
            direction = torch._foreach_lerp(self.momentum, gradients, 0.1)
            torch._foreach_sign_(direction)
            torch._foreach_add_(self.params, direction, alpha=-2e-4)
            torch._foreach_lerp_(self.momentum, gradients, 0.01)
            torch._foreach_lerp_(self.average, self.params, 1e-3)
        self.network.zero_grad()


def training_steps(network: Transformer, buckets: list, steps: int = 1) -> Callable:
    training = Training(network)
    return lambda: ([training.step(buckets) for _ in range(steps)], wait())


@torch.inference_mode()
def sample(network: Transformer, buckets: list[tuple[Tensor, ...]], steps: int) -> list[Tensor]:
    """Classical Runge-Kutta, with the condition's keys and values computed once."""
    return [_solve(network, steps, *bucket).cpu() for bucket in buckets]


def _solve(
    network: Transformer, steps: int, inputs: Tensor, real: Tensor, *condition: Tensor
) -> Tensor:
    def velocity(x: Tensor, t: float) -> Tensor:
        time = torch.full((1, 1, 1), t, device=DEVICE)
        return network.decode(at_time(inputs, x, time), real, memory)

    with autocast():
        memory = network.remember(*condition)
        x, h = torch.randn_like(inputs[..., :3]), -1 / steps
        for step in range(steps):
            t = 1 + step * h
            k1 = velocity(x, t)
            k2 = velocity(x + h / 2 * k1, t + h / 2)
            k3 = velocity(x + h / 2 * k2, t + h / 2)
            k4 = velocity(x + h * k3, t + h)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return x


def wait() -> None:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
