"""OmniFold-HI on jets in a heavy-ion background.

Choose a size after a colon: configs/heavy_ion.py:quick (the default), :medium, :large or :paper.
To make it your own, copy this file and set keys on `config`; docs/reweighting.md lists them.
"""

from ml_collections import ConfigDict

import jaxunfold


def get_config(words: str = "") -> ConfigDict:
    return jaxunfold.get_config(f"heavy_ion:{words}")
