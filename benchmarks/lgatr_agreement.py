"""Our L-GATr against the `lgatr` package with the same weights: outputs and gradients."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import lgatr
import numpy as np
import torch
from lgatr_weights import Translator
from timing import Outcome

from jaxunfold.nn.lgatr import Decoder, Encoder, Multivectors, Sizes, Vectors
from jaxunfold.nn.lgatr.attention import Attention
from jaxunfold.nn.lgatr.network import Norm

TOKENS, CHANNELS, SCALARS = 7, 16, 64
SEGMENTS = (np.zeros((1, TOKENS), int),)


class Case(NamedTuple):
    name: str
    theirs: torch.nn.Module
    translate: Callable
    ours: nn.Module
    call: Callable = lambda module, x: module(x)
    inputs: int = 1


def their_network(sizes: Sizes, conditional: bool) -> torch.nn.Module:
    kind = "v" if sizes.slim else "mv"
    settings = {"num_blocks": sizes.blocks, "norm_elementwise_affine": sizes.affine}
    for name, size in ((kind, CHANNELS), ("s", SCALARS)):
        settings |= {f"{place}_{name}_channels": size for place in ("in", "hidden", "out")}
        if conditional:
            settings[f"{name}_channels_cond"] = size
    if sizes.slim:
        network = lgatr.ConditionalLGATrSlim if conditional else lgatr.LGATrSlim
        return network(**settings, num_heads=sizes.heads)
    settings |= {
        "attention": {"num_heads": sizes.heads},
        "mlp": {"mlp_ratio": sizes.mlp_ratio},
        "primitives": {"subgroup": not sizes.reflections},
    }
    if conditional:
        return lgatr.ConditionalLGATr(**settings, crossattention=settings["attention"])
    return lgatr.LGATr(**settings)


def _attend(module: Attention, x, condition=None):
    memory = module.remember(x if condition is None else condition, SEGMENTS)
    return module(x, memory, SEGMENTS, SEGMENTS)


def _network(module: nn.Module, *inputs):
    return module(*(argument for x in inputs for argument in (x, SEGMENTS)))


def cases(slim: bool) -> Iterator[tuple[Sizes, Case]]:
    """The layers, and networks of the paper's depth: one with gains, one under the full group."""
    sizes = Sizes(4, CHANNELS, SCALARS, slim=slim, affine=True)
    decoder, to_ours = their_network(sizes, True), Translator(sizes)
    block, family = decoder.blocks[0], sizes.layers
    own = block.selfattention if slim else block.attention
    attention = Attention(CHANNELS, SCALARS, sizes.heads, family.Linear)
    for case in (
        Case("linear", decoder.linear_in, to_ours.linear, family.Linear(CHANNELS, SCALARS)),
        Case("norm", block.norm1, to_ours.norm, Norm(affine=True)),
        Case("self-attention", own, to_ours.attention, attention, _attend),
        Case("cross-attention", block.crossattention, to_ours.attention, attention, _attend, 2),
        Case("feed-forward", block.mlp, to_ours.mlp, family.FeedForward(sizes.mlp_ratio)),
        Case("decoder", decoder, to_ours.network, Decoder(sizes, CHANNELS, SCALARS), _network, 2),
    ):
        yield sizes, case
    sizes = replace(sizes, blocks=3, reflections=True, affine=False)
    theirs, ours = their_network(sizes, False), Encoder(sizes, CHANNELS, SCALARS)
    yield sizes, Case("encoder", theirs, Translator(sizes).network, ours, _network)


def their_outputs(case: Case, slim: bool, tensors: list, scalars: list) -> tuple:
    if slim and case.call is not _network:  # Its layers hold vectors as [4, channels].
        out, out_scalars = case.theirs(*(x.mT for x in tensors), *scalars)
        return out.mT, out_scalars
    if case.name == "self-attention":
        return case.theirs(*tensors, scalars=scalars[0])
    return case.theirs(*tensors, *scalars)


def difference(ours: list, theirs: list) -> float:
    ours, theirs = (np.concatenate([np.ravel(x) for x in side]) for side in (ours, theirs))
    return float(abs(ours - theirs).max() / abs(theirs).max())


def compare(sizes: Sizes, case: Case, dtype: torch.dtype) -> dict:
    slim, their_weights = sizes.slim, list(case.theirs.to(dtype).parameters())
    with torch.no_grad():
        for weight in their_weights:
            weight += 0.02 * torch.randn_like(weight)  # Gains start at 1, which would hide a slip.
    tensors, scalars = (
        [torch.randn(shape, dtype=dtype, requires_grad=True) for _ in range(case.inputs)]
        for shape in ((TOKENS, CHANNELS, 4 if slim else 16), (TOKENS, SCALARS))
    )
    outputs = their_outputs(case, slim, tensors, scalars)
    gradient = partial(torch.autograd.grad, sum(x.sin().sum() for x in outputs), retain_graph=True)
    embed = Vectors.from_vectors if slim else Multivectors.from_blades

    def loss(weights: dict, tensors: list, scalars: list) -> tuple:
        inputs = list(map(embed, tensors, scalars, strict=True))
        init = partial(case.ours.init, method=case.call)
        shapes = jax.eval_shape(init, jax.random.key(0), *inputs)["params"]
        params = jax.tree.map(lambda x, like: x.reshape(like.shape), weights, shapes)
        out = case.ours.apply({"params": params}, *inputs, method=case.call)
        parts = [out.vectors() if slim else out.blades(), out.invariants()]
        return sum(jnp.sin(part).sum() for part in parts), parts

    weights = case.translate(case.theirs)
    arrays = jax.tree.map(lambda x: x.detach().numpy(), (weights, tensors, scalars))
    with jax.enable_x64(dtype == torch.float64), jax.default_matmul_precision("highest"):
        found = jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(*arrays)
    (by_weight, by_tensor, by_scalar), ours = jax.tree.map(np.array, found)
    # Carried back through the change of layout, to be compared weight by weight.
    pulled = [torch.as_tensor(x) for x in jax.tree.leaves(by_weight)]
    by_weight = torch.autograd.grad(jax.tree.leaves(weights), their_weights, pulled)
    return {
        "network": "L-GATr-slim" if slim else "L-GATr",
        "part": case.name,
        "type": str(dtype).removeprefix("torch."),
        "outputs": difference(ours, [x.detach() for x in outputs]),
        "input gradients": difference(by_tensor + by_scalar, gradient(tensors + scalars)),
        "weight gradients": difference(by_weight, gradient(their_weights)),
    }


def run(data: Path | None) -> Outcome:
    """Each difference is the largest, over the largest value."""
    torch.manual_seed(0)
    rows = [
        compare(sizes, case, dtype)
        for dtype in (torch.float32, torch.float64)
        for slim in (False, True)
        for sizes, case in cases(slim)
    ]
    return Outcome(rows, None)
