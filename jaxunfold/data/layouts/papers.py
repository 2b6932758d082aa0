"""The generative paper's samples: EnergyFlow's Z+jets, and the top jets."""

from functools import partial

import numpy as np

from jaxunfold.data.layouts.base import Layout, Recipe
from jaxunfold.data.nested import Nested
from jaxunfold.data.options import ColumnMap, Options
from jaxunfold.data.tables.base import Chunk, Table
from jaxunfold.errors import InputError
from jaxunfold.physics.kinematics import wrap


def energyflow(table: Table, options: Options) -> Layout | None:
    names = set(table.names)
    if not ({"gen_particles", "sim_particles"} & names and {"gen_mults", "sim_mults"} & names):
        return None
    recipes = {
        level: Recipe(
            [f"{prefix}_{name}" for name in ("jets", "particles", "mults")],
            partial(_absolute, prefix),
        )
        for level, prefix in (("part", "gen"), ("reco", "sim"))
        if f"{prefix}_particles" in names or f"{prefix}_mults" in names
    }
    return Layout(recipes=recipes, radius=0.4, most_rows=1 << 12)


def _absolute(prefix: str, chunk: Chunk) -> dict[str, Nested]:
    """Particles are (pT / 100, Δy, Δφ, type). The stored jet is corrected: only its axis counts."""
    jets, particles, counts = (
        np.asarray(chunk[f"{prefix}_{name}"]) for name in ("jets", "particles", "mults")
    )
    if (jets.ndim, particles.ndim, counts.ndim) != (2, 3, 1) or (
        min(jets.shape[-1], particles.shape[-1]) < 3
    ):
        raise InputError(
            f"{prefix}_jets, {prefix}_particles and {prefix}_mults must have the shapes [n, 4], "
            "[n, slots, 4] and [n], as in EnergyFlow. Map the columns of another layout."
        )
    real = particles[..., 0] != 0
    filled = real.sum(1)
    if (differ := filled != counts).any():
        raise InputError(
            f"{prefix}_mults is {counts[differ][0]} for a jet with {filled[differ][0]} particles "
            f"in {prefix}_particles. Give arrays of the same events."
        )
    kept = particles.reshape(-1, particles.shape[-1]).compress(real.reshape(-1), axis=0)
    values = {
        "pt": 100 * kept[:, 0],
        "eta": kept[:, 1] + np.repeat(jets[:, 1], filled),
        "phi": wrap(kept[:, 2] + np.repeat(jets[:, 2], filled)),
    }
    return {name: Nested(column, (filled,)) for name, column in values.items()}


def top(table: Table, options: Options) -> Layout | None:
    names = set(table.names)
    if table.kind != "parquet" or not {"rec_particles", "gen_particles"} & names:
        return None
    columns: ColumnMap = {
        f"{level}/{name}": (f"{prefix}_particles[{index}]",)
        for level, prefix in (("part", "gen"), ("reco", "rec"))
        for index, name in enumerate(("pt", "phi", "eta"))
        if f"{prefix}_particles" in names or f"{prefix}_jets" in names
    }
    return Layout(columns, radius=1.2)
