"""The fit of the sharpening, on samples whose excess width is known."""

import numpy as np
import pytest

from jaxunfold.generative import sharpening


@pytest.mark.parametrize("needed", [(0, 0, 0, 0), (0.2, -0.3, 0.5, 1.1)])
def test_the_fit_finds_the_strengths_that_restore_the_truth(needed):
    rng = np.random.default_rng(0)
    common, *scatter = rng.normal(size=(3, 5000))
    counts = rng.poisson(3, 5000)  # Full of ties, and no matter of sharpening.

    def table(noise, excess):
        shifted = np.exp(common + noise / 2 + excess[0]), noise + excess[1] - excess[0]
        widened = noise * (1 + excess[2] / 3), (common + noise) * np.exp(excess[3] / 3)
        return np.stack([*shifted, *widened, counts])

    found = sharpening.fit(
        lambda strengths: table(scatter[0], needed - strengths),
        table(scatter[1], np.zeros(4)),
        rng.uniform(0.5, 2, 5000),
    )
    assert found == pytest.approx(needed, abs=0.12)
