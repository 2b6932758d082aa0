"""From the shards of a simulation to what a stage trains on."""

import math
from collections.abc import Callable

from jaxunfold.batches import Examples, Pool
from jaxunfold.data.events import Events
from jaxunfold.generative.shards import Shards, is_matched
from jaxunfold.generative.stage import Stage
from jaxunfold.training.feed import Feed


def stage_data(
    stage: Stage, shards: Shards, describe: Callable[[Events], Examples]
) -> tuple[Pool | Feed, Pool]:
    """Fit the stage's scalers and row shapes, and give its training and validation data.

    `describe` turns matched events into the stage's examples.
    """

    def examples_of(events: Events) -> tuple[Examples, Events]:
        matched = is_matched(events)
        events = events if matched.all() else events[matched]
        return describe(events), events

    (first, events), (validation, held) = map(examples_of, (shards.first, shards.validation))
    if shards.count == 1:
        stage.plan(first, validation)
        return stage.pool(first, events.weights), stage.pool(validation, held.weights)

    stage.plan(first, validation, describe(shards.survey.extremes))
    # One unit of weight for all shards: each one's own would hide a rare, heavy event.
    total = stage.total_weight(first, events.weights)
    room = stage.pool(first, events.weights).with_room(stage.shapes)

    def prepare(number: int) -> Pool:
        examples, events = examples_of(shards[number])
        return room.refilled(stage.weighted(examples, events.weights / total))

    period = math.ceil(len(events) / stage.schedule.batch_size)
    feed = Feed(prepare, room, shards.own, period, shards.folder)
    return feed, stage.pool(validation, held.weights)
