"""Our L-GATr against the `lgatr` package with the same weights: outputs and gradients."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import lgatr
import numpy as np
import torch
from timing import Outcome

from jaxunfold.nn.lgatr import Decoder, Encoder, Multivectors, Sizes, algebra

TOKENS, CHANNELS, SCALARS = 7, 2, 3


def linear_weights(layer, channels: int, scalars: int, reflections: bool, part=(0, 1)) -> dict:
    """Our form of a linear layer, or of one of its equal parts, read off its response to units."""
    index, sign = algebra.STANDARD_INDEX, algebra.STANDARD_SIGN
    dtype = layer.weight.dtype

    def response(element: int, extra: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Rows: `extra` scalars, the element's channels, its dual's channels, and no input."""
        units = torch.eye(extra + 2 * channels + 1, dtype=dtype)
        blades = torch.zeros(len(units), channels, 16, dtype=dtype)
        pair = (element, element + 1)
        for half, each in zip(units[:, extra:-1].chunk(2, 1), pair, strict=True):
            blades[..., index[each]] = int(sign[each]) * half
        given = units[:, :extra] if extra else units.new_zeros(len(units), scalars)
        out, out_scalars = layer(blades, given)
        columns = [int(sign[each]) * out[..., index[each]] for each in pair]
        if extra and out_scalars is not None:
            columns.insert(0, out_scalars)
        joined = torch.cat([column.chunk(part[1], 1)[part[0]] for column in columns], 1)
        return joined[:-1] - joined[-1], joined[-1]

    (invariant, bias), (vector, _), (bivector, _) = map(response, (0, 2, 10), (scalars, 0, 0))
    width = vector.shape[1] // 2
    weights = {"invariant": invariant, "vector": vector, "bivector": bivector[:channels, :width]}
    if reflections:
        for name in ("invariant", "vector"):
            both = weights[name]
            weights |= {name: both[:-channels, :-width], f"{name}_dual": both[-channels:, -width:]}
    else:
        weights["bivector_dual"] = bivector[:channels, width:]
    if layer.s2mvs.bias is not None:
        weights["bias"] = bias[:-width] if reflections else bias
    return weights


def our_weights(network, sizes: Sizes) -> dict:
    """The package's weights in our layout, as a differentiable function of them."""

    def linear(layer, *part):
        inputs = layer.weight.shape[1], layer.s2mvs.in_features
        return linear_weights(layer, *inputs, sizes.reflections, part or (0, 1))

    def block(theirs) -> dict:
        own, (product, _, down) = theirs.attention, theirs.mlp.layers
        names = ("query", "key", "value")
        weights = {
            "attention": {
                **{name: linear(own.qkv_module.in_linear, i, 3) for i, name in enumerate(names)},
                "out": linear(own.out_linear),
            },
            "mlp": {
                "left": linear(product.linear_left),
                "right": linear(product.linear_right),
                "mix": linear(product.linear_out),
                "down": linear(down),
            },
        }
        norms = {"attention": theirs.norm1, "mlp": theirs.norm2}
        if cross := getattr(theirs, "crossattention", None):
            weights["cross"] = {
                "query": linear(cross.q_linear),
                "key": linear(cross.kv_linear, 0, 2),
                "value": linear(cross.kv_linear, 1, 2),
                "out": linear(cross.out_linear),
            }
            norms |= {"cross": theirs.norm2, "condition": theirs.norm_cond, "mlp": theirs.norm3}
        for name, norm in norms.items() if sizes.affine else ():
            weights[f"{name}_norm"] = {"grades": norm.weight_mv.T, "scalars": norm.weight_s}
        return weights

    blocks = {f"block_{number}": block(each) for number, each in enumerate(network.blocks)}
    return {"embed": linear(network.linear_in), "head": linear(network.linear_out), **blocks}


def their_network(sizes: Sizes, conditional: bool) -> torch.nn.Module:
    settings = {
        "num_blocks": sizes.blocks,
        "hidden_mv_channels": sizes.channels,
        "hidden_s_channels": sizes.scalars,
        **dict.fromkeys(("in_mv_channels", "out_mv_channels"), CHANNELS),
        **dict.fromkeys(("in_s_channels", "out_s_channels"), SCALARS),
        "attention": {"num_heads": sizes.heads},
        "mlp": {"mlp_ratio": sizes.mlp_ratio},
        "primitives": {"subgroup": not sizes.reflections},
        "norm_elementwise_affine": sizes.affine,
    }
    if not conditional:
        return lgatr.LGATr(**settings)
    condition = {"mv_channels_cond": CHANNELS, "s_channels_cond": SCALARS}
    return lgatr.ConditionalLGATr(**settings, **condition, crossattention=settings["attention"])


def difference(ours: list, theirs: list) -> float:
    ours, theirs = (np.concatenate([np.ravel(x) for x in side]) for side in (ours, theirs))
    return float(abs(ours - theirs).max() / abs(theirs).max())


def compare(sizes: Sizes, conditional: bool, dtype: torch.dtype) -> dict:
    torch.manual_seed(0)
    network = their_network(sizes, conditional).to(dtype)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.05 * torch.randn_like(weight)  # Gains start at 1, which would hide a slip.
    shapes = [(TOKENS, CHANNELS, 16)] * (1 + conditional) + [(TOKENS, SCALARS)] * (1 + conditional)
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    outputs = network(*inputs)
    expected = torch.autograd.grad(
        sum(x.sin().sum() for x in outputs), [*inputs, *network.parameters()]
    )

    module = (Decoder if conditional else Encoder)(sizes, CHANNELS, SCALARS)
    segments, weights = (np.zeros((1, TOKENS), int),), our_weights(network, sizes)

    def loss(weights: dict, inputs: list) -> tuple:
        sides = map(Multivectors.from_blades, inputs[: 1 + conditional], inputs[1 + conditional :])
        out = module.apply({"params": weights}, *(a for x in sides for a in (x, segments)))
        return jnp.sin(out.blades()).sum() + jnp.sin(out.scalars).sum(), [out.blades(), out.scalars]

    arrays = jax.tree.map(lambda x: x.detach().numpy(), (weights, inputs))
    with jax.enable_x64(dtype == torch.float64):
        found = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(*arrays)
    (by_weight, by_input), ours = jax.tree.map(np.array, found)
    # Carried back through the change of layout, to be compared weight by weight.
    pulled = [torch.as_tensor(x) for x in jax.tree.leaves(by_weight)]
    by_weight = torch.autograd.grad(jax.tree.leaves(weights), [*network.parameters()], pulled)
    return {
        "network": type(module).__name__,
        "group": "full" if sizes.reflections else "proper",
        "type": str(dtype).removeprefix("torch."),
        "outputs": difference(ours, [x.detach() for x in outputs]),
        "input gradients": difference(by_input, expected[: len(inputs)]),
        "weight gradients": difference(by_weight, expected[len(inputs) :]),
    }


def run(data: Path | None) -> Outcome:
    """Each difference is the largest, over the largest value."""
    cases = (
        (Sizes(1, 16, 64, reflections=True), False),
        (Sizes(1, 16, 64, affine=True), True),
    )
    rows = [
        compare(*case, dtype)
        for case, dtype in itertools.product(cases, (torch.float32, torch.float64))
    ]
    return Outcome(rows, None)
