"""One generative stage with its data, apart from a whole job."""

from ml_collections import ConfigDict

from jaxunfold.batches import Pool
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.data.events import Events
from jaxunfold.generative.chain import Chain
from jaxunfold.generative.jets import pt_offset
from jaxunfold.generative.stage import Stage
from jaxunfold.physics.kinematics import jet_momenta


def with_pools(config: ConfigDict, name: str, *samples: Events) -> tuple[Stage, list[Pool]]:
    """The first sample fixes the scalers."""
    settings = validate(config, GenerativeConfig)
    chain = Chain.of(settings, samples[0])
    softest = min((jet_momenta(events.jets("part")).pt for events in samples), key=min)
    chain.scalers.constants["pt offset"] = pt_offset(settings.jet, softest)
    stage = getattr(chain, name)
    examples = [chain.examples(stage, events) for events in samples]
    stage.plan(*examples)
    return stage, [stage.pool(each, e.weights) for each, e in zip(examples, samples, strict=True)]


def jets_a_step(stage: Stage, pool: Pool) -> float:
    """On average. It differs a little from the batch size, since a step takes whole rows."""
    a_row = (((first.rank == 0) & (first.jet >= 0)).sum(1).mean() for first, *_ in pool.shelves)
    return stage.schedule.pieces * float(sum(n * r for n, r in zip(a_row, pool.rows, strict=True)))
