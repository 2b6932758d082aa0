"""The step II networks inside a result, and their use on new particle-level events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import Network
from jaxunfold.data.events import Events, Level
from jaxunfold.errors import InputError
from jaxunfold.reweighting.campaign import Campaign
from jaxunfold.reweighting.classifier import Classifier, padded
from jaxunfold.reweighting.constituents import PackedJets
from jaxunfold.reweighting.features import Scaler
from jaxunfold.reweighting.outcomes import Outcome
from jaxunfold.reweighting.samples import columns
from jaxunfold.training.steps import Params

_KEY = "truth_network"


@partial(jax.jit, static_argnums=0)
def _logits(classifier: Classifier, params: Params, inputs: Any, jets: PackedJets | None) -> Any:
    return classifier.evaluate(params, classifier.encoded(params, inputs, jets))[0]


def attach(result: Result, campaign: Campaign, seeds: Sequence[Outcome], scale: float) -> Result:
    scaler, encoder = campaign.part_scaler, campaign.part_classifier.encoder
    arrays = {
        "params": jax.tree.map(
            lambda *each: np.stack(each), *(seed.details["network"] for seed in seeds)
        ),
        "norms": scale * np.array([seed.details["norm"] for seed in seeds], np.float64),
        "scaler": {"shapes": scaler.shapes, "mean": scaler.mean, "matrix": scaler.matrix},
    }
    about = {
        "features": [*scaler.names],
        "network": campaign.config.network.model_dump(mode="json"),
        "radius": encoder and encoder.radius,  # Of the jets whose constituents it reads.
    }
    return replace(
        result,
        extras={**result.extras, **flatten_dict({_KEY: arrays}, sep="/")},
        metadata={**result.metadata, _KEY: about},
    )


def reweight(
    result: Events, truth: Events | Mapping[str, ArrayLike]
) -> Float[np.ndarray, " events"]:
    """The factor ν by which OmniFold-HI multiplies a simulated weight, at new truth events.

    `truth` is events or columns by name. Rows that do not pass at particle level get 0.
    """
    if _KEY not in result.metadata or f"{_KEY}/norms" not in result.extras:
        raise InputError("this result holds no step II network. Give a whole OmniFold-HI result.")
    if not isinstance(truth, Events):
        if not isinstance(truth, Mapping):
            raise InputError("give the truth events as Events, or as a dict of columns by name.")
        truth = Events(part=Level(features={name: np.asarray(v) for name, v in truth.items()}))
    about, arrays = result.metadata[_KEY], unflatten_dict(dict(result.extras), sep="/")[_KEY]
    scaler = Scaler(tuple(about["features"]), **arrays["scaler"])
    inputs = scaler(columns(truth, "part", scaler.names))
    classifier = Classifier.of(Network(**about["network"]), about["radius"])
    factors, passed, jets = np.zeros(len(truth)), truth.level("part").passed, None
    if classifier.encoder and passed.any():
        jets = PackedJets.of(truth.jets("part")[passed], [0, len(inputs)], 1)
    blocks, jets = jax.device_put((padded(inputs), jets))
    for seed, norm in enumerate(arrays["norms"]):
        params = jax.tree.map(lambda values, seed=seed: values[seed], arrays["params"])
        logits = np.asarray(_logits(classifier, params, blocks, jets), np.float64)
        factors[passed] += norm * np.exp(logits[: len(inputs)])
    return factors / len(arrays["norms"])
