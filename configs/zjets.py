"""Generative unfolding of light jets produced with a Z boson.

Choose a size after a colon: configs/zjets.py:quick (the default), :medium, :large or :paper,
and a network: :transformer (the default), :lgatr or :lgatr_slim, as in :paper,lgatr.
To make it your own, copy this file and set keys on `config`; docs/configs.md lists them.
"""

from ml_collections import ConfigDict

import jaxunfold


def get_config(words: str = "") -> ConfigDict:
    config = jaxunfold.get_config(f"zjets:{words}")
    return config
