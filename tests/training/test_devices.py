"""Four devices, and two hosts on the loopback address, against one device."""

import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from jaxunfold.training import hosts

SCRIPT = Path(__file__).with_name("on_devices.py")
script = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
COLLECTIVES = r"(all[-_]reduce|all[-_]gather|all[-_]to[-_]all|reduce[-_]scatter|collective[-_]\w+)"


def run(folder, devices, *flags_of_hosts):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Compiling is nearly all of the time.
    processes = [
        subprocess.Popen(
            [sys.executable, SCRIPT, folder, *flags],
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        for flags in flags_of_hosts
    ]
    for process, errors in [(process, process.communicate()[1]) for process in processes]:
        assert process.returncode == 143, errors
        assert "terminated: run the same command again" in errors
        assert "Traceback" not in errors
    return folder


@pytest.fixture(scope="module")
def four_devices(tmp_path_factory):
    return run(tmp_path_factory.mktemp("devices"), 4, [])


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2"]
    return run(tmp_path_factory.mktemp("hosts"), 1, [*flags, "--host=0"], [*flags, "--host=1"])


@pytest.fixture(scope="module")
def one_device():
    parts = script.small_stage()
    pool = parts[2]
    assert all(rows % 4 for rows in pool.rows)
    return pool, script.step_and_sample(*parts), script.train(pool, None)


@pytest.mark.parametrize(
    ("layout", "count", "devices"), [("four_devices", 1, 4), ("two_hosts", 2, 2)]
)
def test_loss_gradient_and_sample_are_those_of_one_device(
    request, one_device, layout, count, devices
):
    for host in range(count):
        found = np.load(request.getfixturevalue(layout) / f"host-{host}.npz")
        assert found["devices"] == devices
        assert found["mean host"] == (count - 1) / 2  # Each host's own data reach its devices.
        for name, expected in one_device[1].items():
            np.testing.assert_allclose(found[name], expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("layout", ["four_devices", "two_hosts"])
def test_sigterm_saves_and_one_device_finishes_the_run(request, one_device, layout):
    pool, _, (whole, records) = one_device
    workdir = request.getfixturevalue(layout) / "workdir"
    assert [path.name for path in workdir.glob("checkpoints/toy/*")] == [str(script.STOPPED_AT)]
    resumed, _ = script.train(pool, workdir)
    np.testing.assert_allclose(resumed["mean"], whole["mean"], rtol=1e-5)
    logged = map(json.loads, (workdir / "logs/toy.jsonl").read_text().splitlines())
    np.testing.assert_allclose([r["loss"] for r in logged], [r["loss"] for r in records], rtol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
@pytest.mark.parametrize(("step", "exchanges"), [("train", 1), ("sample", 0)])
def test_steps_call_no_host_and_exchange_only_the_gradient(four_devices, platform, step, exchanges):
    """Compiled for the CPU; lowered for the others."""
    text = (four_devices / f"{step}-{platform}.txt").read_text()
    found = re.findall(COLLECTIVES + r'(?:-start)?"?\(', text)
    assert [name.replace("-", "_") for name in found] == ["all_reduce"] * exchanges
    assert not re.search(r"callback|infeed|outfeed|is_host_transfer", text)


@pytest.mark.parametrize(
    "flags",
    [
        ["--hosts=2"],
        ["--coordinator=127.0.0.1", "--hosts=2", "--host=0"],
        ["--coordinator=127.0.0.1:1", "--hosts=2", "--host=2"],
    ],
)
def test_incomplete_host_flags_are_refused(command, flags):
    done = command("train", "--config=zjets", *flags)
    assert done.returncode == 1
    assert done.stderr.startswith("error: give --coordinator ADDRESS:PORT")


def test_the_cluster_is_asked_only_without_an_address(monkeypatch):
    calls = []
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: calls.append(options))
    hosts.join("127.0.0.1:1", 2, 0)
    hosts.join(None, None, None)
    assert [call["cluster_detection_method"] for call in calls] == ["deactivate", None]
    assert calls[0]["coordinator_bind_address"] == "127.0.0.1:1"
