"""Searches, trials and their grouping, without any training."""

import math
from pathlib import Path

import pytest

from jaxunfold import InputError, get_config
from jaxunfold.sweep import Range, Sweep
from jaxunfold.sweep.space import load
from jaxunfold.sweep.trials import Maker, Ranking, checked, grouped

SWEEPS = Path(__file__).parents[2] / "launch" / "sweeps"
RATE = "jet.schedule.learning_rate"


def base(name):
    return checked(get_config(name).to_dict())


def searched(sweep, score):
    history = []
    while points := sweep.propose(history):
        history += [(point, score(**sweep.changes(point))) for point in points]
    return history


def test_a_grid_is_the_product_and_joined_keys_move_together():
    sweep = Sweep({("a", "b"): [1, 2], "c": ["x", None]})
    assert [sweep.changes(point) for point in sweep.propose([])] == [
        {"a": a, "b": a, "c": c} for a in (1, 2) for c in ("x", None)
    ]


def test_a_longer_random_search_starts_with_the_shorter():
    space = {"rate": Range(1e-5, 1e-1, log=True), "width": Range(1, 3), "kind": ["a", "b"]}
    short, long = (Sweep(space, "random", trials).propose([]) for trials in (5, 200))
    assert long[:5] == short
    rates, widths, _ = zip(*long, strict=True)
    assert set(widths) == {1, 2, 3}
    assert 80 < sum(rate < 1e-3 for rate in rates) < 120


def test_optuna_homes_in_avoids_failures_and_repeats_itself():
    def score(rate):
        return None if rate > 0.1 else (math.log10(rate) + 3) ** 2

    sweep = Sweep({"rate": Range(1e-8, 1e2, log=True)}, "optuna", trials=42, together=6)
    history = searched(sweep, score)
    assert len(history) == 42 and history == searched(sweep, score)
    late = sorted(math.inf if value is None else value for _, value in history[-12:])
    assert late[6] < 1  # At random, the median is 6.


@pytest.mark.parametrize(
    ("name", "file", "sizes"),
    [
        ("top", "learning_rate.py", [4]),
        ("top", "architecture.py:multiplicity", [2] * 4),
        ("heavy_ion", "learning_rate.py:step2", [4]),
        ("heavy_ion", "architecture.py", [2] * 4),
    ],
)
def test_the_shipped_sweeps_group_by_shape(name, file, sizes):
    sweep = load(str(SWEEPS / file), base(name))
    make = Maker(base(name), sweep)
    trials = [make(sweep.changes(point)) for point in sweep.propose([])]
    assert len({trial.name for trial in trials}) == sum(sizes)
    assert list(map(len, grouped(trials, 8))) == sizes
    assert max(map(len, grouped(trials, 1))) == 1


@pytest.mark.parametrize(
    ("keys", "metric", "stages"),
    [
        ([RATE, "jet.network.width"], "loss", ("jet",)),
        ([RATE, "seed"], "loss", ("jet",)),
        (["seed"], "loss", ()),
        ([RATE, "fourier_scale"], "loss", ()),
        ([RATE, "jet.core"], "delta", ()),
        (["constituents.solver.steps"], "delta", ()),
    ],
)
def test_losses_rank_only_where_they_compare(keys, metric, stages):
    sweep = Sweep(dict.fromkeys(keys, (1,)))
    assert Ranking.of(sweep, base("top").model_dump())[:2] == (metric, stages)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Sweep({'jet.schedule.lr': [1]})", "no config key. Closest: jet.schedule"),
        ("Sweep({'seed': 1})", "Give a list"),
        ("Sweep({'seed': []})", "Give a list"),
        ("Sweep({'seed': Range(0, 9)})", "a grid needs a list"),
        ("Sweep({'seed': [1]}, 'random')", "set trials"),
        ("Sweep({'jet.core': [0.1]}, metric='loss')", "metric='delta'"),
        ("Sweep({'data.measured': ['a.h5']})", "no effect"),
        ("Sweep({'seed': [1]}, pseudo_data='absent.h5')", "absent.h5"),
        ("{'seed': [1]}", "returns a jaxunfold.sweep.Sweep"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_mistakes_in_a_sweep_file_are_named(tmp_path, text, message):
    path = tmp_path / "scan.py"
    path.write_text(f"from jaxunfold.sweep import *\ndef get_sweep(config): return {text}")
    with pytest.raises(InputError, match=message):
        Maker(base("top"), load(str(path), base("top")))
