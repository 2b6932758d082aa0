"""Widths and depths around the config's, each shape at two learning rates.

For generative unfolding, a word after a colon chooses the stage: architecture.py:constituents.
"""

from jaxunfold.sweep import Sweep


def get_sweep(config, stage="jet"):
    if config.method != "generative":
        width, rate = config.network.hidden[0], config.step1.learning_rate
        shapes = [(size,) * depth for size in (width, 2 * width) for depth in (2, 3)]
        return Sweep({"network.hidden": shapes, "step1.learning_rate": [rate / 2, rate]})

    settings = getattr(config, stage)
    blocks = "encoder_blocks" if stage == "multiplicity" else "decoder_blocks"
    width, depth = settings.network.width, getattr(settings.network, blocks)
    rate = settings.schedule.learning_rate
    return Sweep(
        {
            f"{stage}.network.width": [width, 2 * width],
            f"{stage}.network.{blocks}": [depth, depth + 1],
            f"{stage}.schedule.learning_rate": [rate / 2, rate],
        }
    )
