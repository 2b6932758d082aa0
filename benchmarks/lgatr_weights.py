"""The `lgatr` package's weights in our layout, as differentiable functions of them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from jaxunfold.nn.lgatr import Sizes, algebra

# The first element of each group of grades, and its dual.
PAIRS = {"invariant": (0, 1), "vector": (2, 6), "bivector": (10, 13)}


@dataclass
class Translator:
    sizes: Sizes

    def linear(self, layer: nn.Module, part: tuple[int, int] | None = None) -> dict:
        """A linear layer, or the given one of its equal parts, which is then sorted by head."""

        def columns(x: Tensor) -> Tensor:
            if part is None:
                return x
            return (
                x.chunk(part[1], -1)[part[0]].unflatten(-1, (-1, self.sizes.heads)).mT.flatten(-2)
            )

        if self.sizes.slim:
            kernels = {"vector": layer.weight_v.T, "scalar": layer.linear_s.weight.T}
            bias = {} if layer.linear_s.bias is None else {"bias": layer.linear_s.bias}
            return {name: columns(weights) for name, weights in (kernels | bias).items()}

        channels, scalars = layer.weight.shape[1], layer.s2mvs.in_features
        # Each kernel is the layer's response to unit inputs, less that to none: the bias.
        units = torch.eye(scalars + 2 * channels + 1, dtype=layer.weight.dtype)
        weights = {}
        for name, pair in PAIRS.items():
            blades = units.new_zeros(len(units), channels, 16)
            places = [(int(algebra.STANDARD_SIGN[e]), algebra.STANDARD_INDEX[e]) for e in pair]
            for half, (sign, index) in enumerate(places):
                blades[..., index] = sign * units[:, scalars + half : -1 : 2]
            out, out_scalars = layer(blades, units[:, :scalars])
            halves = [sign * columns(out[..., index]) for sign, index in places]
            extra = [] if name != "invariant" or out_scalars is None else [columns(out_scalars)]
            first = 0 if name == "invariant" else scalars
            weights |= self._kernels(name, extra, halves, first, scalars)
        if layer.s2mvs.bias is None:
            del weights["bias"]
        return weights

    def _kernels(self, name: str, extra: list, halves: list, first: int, scalars: int) -> dict:
        own, dual = slice(scalars, -1, 2), slice(scalars + 1, -1, 2)
        if name == "bivector":
            names = ("bivector",) if self.sizes.reflections else ("bivector", "bivector_dual")
            return {key: half[own] for key, half in zip(names, halves, strict=False)}
        if self.sizes.reflections:
            even = torch.cat([*extra, halves[0]], 1)
            kernel = torch.cat([even[first:scalars], even[own]]) - even[-1]
            weights, bias = {name: kernel, f"{name}_dual": halves[1][dual]}, even[-1]
        else:
            both = torch.cat([*extra, torch.stack(halves, -1).flatten(1)], 1)
            weights, bias = {name: both[first:-1] - both[-1]}, both[-1]
        return weights | ({"bias": bias} if name == "invariant" else {})

    def norm(self, layer: nn.Module) -> dict:
        grades = layer.weight_v if self.sizes.slim else layer.weight_mv
        if not self.sizes.slim:
            grades = grades[:, [0, 4, 1, 3, 2]]
        return {"grades": grades, "scalars": layer.weight_s}

    def attention(self, layer: nn.Module) -> dict:
        if self.sizes.slim:
            names, out = (("linear_in",), ("linear_in_q", "linear_in_kv")), layer.linear_out
        else:
            names, out = (("qkv_module.in_linear",), ("q_linear", "kv_linear")), layer.out_linear
        layers = dict(layer.named_modules())
        if names[0][0] in layers:
            parts = [(layers[names[0][0]], (i, 3)) for i in range(3)]
        else:
            query, pair = (layers[name] for name in names[1])
            parts = [(query, (0, 1)), (pair, (0, 2)), (pair, (1, 2))]
        kernels = (self.linear(*part) for part in parts)
        return {
            **dict(zip(("query", "key", "value"), kernels, strict=True)),
            "out": self.linear(out),
        }

    def mlp(self, layer: nn.Module) -> dict:
        first, down = layer.layers[0], layer.layers[-1]
        if self.sizes.slim:
            layers = {"up": first.linear}
        else:
            layers = {"left": first.linear_left, "right": first.linear_right}
            layers["mix"] = first.linear_out
        return {name: self.linear(each) for name, each in (layers | {"down": down}).items()}

    def block(self, block: nn.Module) -> dict:
        own = getattr(block, "attention", None) or block.selfattention
        weights = {"attention": self.attention(own), "mlp": self.mlp(block.mlp)}
        norms = {"attention": block.norm1, "mlp": block.norm2}
        if cross := getattr(block, "crossattention", None):
            weights["cross"] = self.attention(cross)
            norms |= {"cross": block.norm2, "mlp": block.norm3}
            if not self.sizes.slim:
                norms["condition"] = block.norm_cond
        if self.sizes.affine:
            weights |= {f"{name}_norm": self.norm(norm) for name, norm in norms.items()}
        return weights

    def network(self, network: nn.Module) -> dict:
        ends = {"embed": self.linear(network.linear_in), "head": self.linear(network.linear_out)}
        return ends | {f"block_{i}": self.block(block) for i, block in enumerate(network.blocks)}
