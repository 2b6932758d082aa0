"""Four learning rates around the config's, trained together.

A word after a colon chooses the network: learning_rate.py:constituents, or :step2 for OmniFold-HI.
"""

from operator import attrgetter

from jaxunfold.sweep import Sweep


def get_sweep(config, network=None):
    if config.method == "generative":
        key = f"{network or 'jet'}.schedule.learning_rate"
    else:
        key = f"{network or 'step1'}.learning_rate"
    rate = attrgetter(key)(config)
    return Sweep({key: [rate / 4, rate / 2, rate, rate * 2]})
