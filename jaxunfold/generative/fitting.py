"""Train a generative model from Python."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import ConfigLike, validate
from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.generative.campaign import Campaign
from jaxunfold.generative.model import Model
from jaxunfold.training.workdir import claim

_IN_MEMORY = "(in memory)"


def fit(
    config: ConfigLike | Events | None = None,
    simulation: Events | None = None,
    workdir: PathLike | None = None,
    *,
    background: Events | None = None,
    variations: Mapping[str, Any] | None = None,
) -> Model:
    """Train a generative model on `simulation`, or else on the config's `data.simulation`.

    `fit(simulation)` takes the quick preset that suits the events. With a `workdir` the run is
    logged, can resume, and leaves the model there. The model subtracts `background` from what it
    unfolds. `variations` gives, by name, other simulations, weights or `Variation`s.
    """
    if isinstance(config, Events):
        config, simulation = None, config
    if config is None:
        if simulation is None:
            raise InputError("fit needs a simulation, a config or both.")
        jets = simulation.level("part").jets
        config = "top" if jets is not None and jets.counts.mean() > 50 else "zjets"
    settings = validate(config, GenerativeConfig)
    sample = Chunked.of(settings.data.simulation if simulation is None else simulation)
    given = {"simulation": simulation, "background": background}
    data: dict[str, Any] = {name: _IN_MEMORY for name, each in given.items() if each is not None}
    data |= {"measured": None} | ({} if variations is None else {"variations": ()})
    settings = settings.model_copy(update={"data": settings.data.model_copy(update=data)})
    campaign = Campaign(settings, sample, background, variations)
    checksums = campaign.checksums
    with nullcontext() if workdir is None else claim(workdir, settings, checksums) as directory:
        return campaign.train(checksums, directory)
