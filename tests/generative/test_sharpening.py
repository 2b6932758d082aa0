"""The fit of the sharpening, on samples whose excess width is known."""

import numpy as np
import pytest

from jaxunfold.generative import sharpening


@pytest.mark.parametrize("needed", [0, 0.5, 1.1])
def test_the_fit_finds_the_strength_that_restores_the_truth(needed):
    rng = np.random.default_rng(0)
    common, *scatter = rng.normal(size=(3, 5000))
    counts = rng.poisson(3, 5000)  # Full of ties, and no matter of sharpening.

    def table(noise, excess):
        return np.stack(
            [np.exp(common + noise / 2 + 0.3 * excess), noise * (1 + excess / 4), counts]
        )

    found = sharpening.fit(
        lambda strength: table(scatter[0], needed - strength),
        table(scatter[1], 0),
        rng.uniform(0.5, 2, 5000),
    )
    assert found == pytest.approx(needed, abs=0.12)
