import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxunfold import InputError, Result, write
from jaxunfold.reweighting import arguments, campaign, layout, replicas
from jaxunfold.reweighting.samples import Samples

FOUR = {"seeds": 2, "data_bootstraps": 2, "closure": False}
_SCRIPT = """
import sys, jaxunfold
from conftest import unfold
from jaxunfold.reweighting.campaign import mesh

def divided(tree, divide=mesh.divided):
    placed = divide(tree)
    shards = placed[-1].addressable_shards
    assert len({shard.device for shard in shards}) == 4 and len(shards[0].data) == 1
    return placed

mesh.divided = divided
samples = [jaxunfold.read(f"{sys.argv[1]}/{number}.h5") for number in range(2)]
unfold(*samples, replicas=%r, workdir=f"{sys.argv[1]}/run").save(f"{sys.argv[1]}/result.h5")
"""


def test_four_devices_share_the_members_and_one_can_resume(toy, pair, tmp_path, monkeypatch):
    for number, events in enumerate(pair):
        write(tmp_path / f"{number}.h5", events)
    command = [sys.executable, "-c", _SCRIPT % FOUR, tmp_path]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run(command, env=environment, cwd=Path(__file__).parent, check=True)
    on_four, on_one = Result.read(tmp_path / "result.h5"), toy.unfold(*pair, replicas=FOUR)
    for family, weights in on_one.replicas.items():
        np.testing.assert_allclose(on_four.replicas[family], weights, rtol=0.02)
    monkeypatch.setattr(campaign.Campaign, "_train", None)
    resumed = toy.unfold(*pair, replicas=FOUR, workdir=tmp_path / "run")
    np.testing.assert_array_equal(resumed.weights, on_four.weights)


@pytest.mark.parametrize(("devices", "expected"), [(1, 41), (8, 48), (64, 64)])
def test_accelerators_take_equal_parts_of_one_chunk(pair, monkeypatch, devices, expected):
    monkeypatch.setattr(layout, "on_accelerator", lambda: True)
    monkeypatch.setattr(layout.mesh, "size", lambda: devices)
    config, samples = arguments.settings(replicas={"closure": False}), Samples.of(*pair)
    assert layout.plan(config, samples, replicas.members(config, samples)) == (expected, 1)


def test_a_result_beyond_the_memory_is_refused_at_once(toy, pair):
    with pytest.raises(InputError, match=r"this machine has \d+ GB"):
        toy.unfold(*pair, iterations=10**9)
