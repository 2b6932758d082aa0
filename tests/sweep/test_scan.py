"""Whole sweeps: through real jobs where they are cheap, else in this process."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest

import jaxunfold
from jaxunfold.data.samples import sample_path
from jaxunfold.sweep import Sweep, jobs
from jaxunfold.sweep.scan import scan
from jaxunfold.sweep.trials import checked

LAUNCH = Path(__file__).parents[2] / "launch"


@pytest.fixture(scope="module")
def table_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "simulation.h5"
    events = jaxunfold.read(sample_path("heavy_ion"))
    # Without fakes and misses, no networks are trained for them.
    jaxunfold.write(path, events[events.part.passed & events.reco.passed][:6000])
    return str(path)


@pytest.fixture
def in_process(monkeypatch):
    """Jobs run here, to spare their imports. Lists the size of each."""
    sizes = []

    class Job:
        paths, state = type("Paths", (), {"stdout": "log"}), "FAILED"

        def __init__(self, work):
            sizes.append(len(work.trials))
            self.error = ""
            try:
                work()
            except MemoryError:
                self.error = "MemoryError"

        def done(self):
            return True

        def stdout(self):
            return self.error

    monkeypatch.setattr(jobs, "_submit", lambda _, work: Job(work))
    return sizes


def results(workdir):
    with (workdir / "results.csv").open() as file:
        return list(csv.DictReader(file))


def reweighting(path, **settings):
    config = jaxunfold.get_config("heavy_ion").unlock()
    config.data.simulation = path
    config.update({"features": ("pt",), "iterations": 2, **settings})
    return config


def fake_program(folder, name, body):
    (folder / name).write_text(f"#!/bin/bash\n{body}\n")
    (folder / name).chmod(0o755)
    return {**os.environ, "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def test_the_command_runs_on_slurm_and_a_local_rerun_adds_what_is_new(table_file, tmp_path):
    fake_program(tmp_path, "sacct", "echo 'JobID|State|NodeList'")
    fake_program(tmp_path, "srun", 'shift 3; exec "$@"')
    ranks = "SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_JOB_NUM_NODES=1"
    start = f'SLURM_JOB_ID=$$ {ranks} bash "$1" >/dev/null 2>&1 & echo "Submitted batch job $$"'
    environment = fake_program(tmp_path, "sbatch", f'cp "$1" "$(dirname "$0")/script"; {start}')

    def run(iterations, *options):
        (tmp_path / "scan.py").write_text(
            "from jaxunfold.sweep import Sweep\n"
            f"def get_sweep(config): return Sweep({{'iterations': {iterations}}})"
        )
        line = [sys.executable, LAUNCH / "sweep.py", "--config=heavy_ion", "--config.method=ibu"]
        line += [f"--config.data.simulation={table_file}", "--config.features=pt", *options]
        line += ["--sweep", tmp_path / "scan.py", "--workdir", tmp_path / "out"]
        done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stderr

    run([1], "--slurm", "partition=gpu", "time=1:00:00")
    assert "--partition=gpu\n" in (tmp_path / "script").read_text()
    assert run([1, -1, 4]).count("Started") == 1
    rows = results(tmp_path / "out")
    assert [row["status"] for row in rows] == ["done", "done", "failed"]
    assert (
        float(rows[0]["score"]) < float(rows[1]["score"]) and "greater than 0" in rows[2]["message"]
    )
    best = checked(jaxunfold.get_config(str(tmp_path / "out" / "best_config.py")).to_dict())
    assert (best.method, str(best.iterations)) == ("ibu", rows[0]["iterations"])
    assert (tmp_path / "out" / "results.pdf").read_bytes().startswith(b"%PDF")


def test_a_crash_spares_the_others_and_is_tried_again(
    table_file, tmp_path, in_process, monkeypatch
):
    from jaxunfold.sweep import reweighting as method
    from jaxunfold.sweep.trials import DONE, Record

    def run(configs, *_):
        if any(config.seed == 1 for config in configs):
            raise MemoryError
        return [Record(DONE, -config.seed) for config in configs]

    monkeypatch.setattr(method, "run", run)
    for _ in range(2):
        scan(reweighting(table_file), Sweep({"seed": [0, 1, 2]}), tmp_path)
    assert in_process == [3, 1, 1, 1, 1]
    assert [(row["seed"], row["rank"]) for row in results(tmp_path)] == [
        ("2", "1"),
        ("0", "2"),
        ("1", ""),
    ]
    assert "MemoryError" in results(tmp_path)[2]["message"]


def test_omnifold_trials_train_together_and_learning_wins(table_file, tmp_path, in_process):
    config = reweighting(table_file, replicas={"seeds": 1})
    config.step1.ridge = config.step2.ridge = None
    scan(config, Sweep({"step1.learning_rate": [1e-9, 1e-2]}), tmp_path)
    best, idle = results(tmp_path)
    assert in_process == [2] and best["step1.learning_rate"] == "0.01"
    assert float(best["score"]) < 0.5 * float(idle["score"])


@pytest.mark.parametrize("metric", ["loss", "delta"])
def test_generative_trials_train_together(table_file, tmp_path, in_process, metric):
    config = jaxunfold.get_config("zjets").unlock()
    config.data.simulation, config.features, config.iterations = table_file, ("pt",), 0
    config.table.network.update(width=16, decoder_blocks=1)
    config.table.schedule.update(steps=100, optimizer="adam")
    config.prior.most_events, config.samples = 500, 1
    # With pseudo-data from a file, both metrics train on the same events and compile once.
    rates = {"table.schedule.learning_rate": [1e-9, 1e-2, 1e30]}
    sweep = Sweep(rates, metric=metric, pseudo_data=table_file if metric == "delta" else None)
    scan(config, sweep, tmp_path)
    assert in_process == [3]
    best, second, broken = results(tmp_path)
    assert (broken["table.schedule.learning_rate"], broken["status"]) == ("1e+30", "diverged")
    assert float(best["score"]) < float(second["score"])
    if metric == "loss":
        assert best["table.schedule.learning_rate"] == "0.01"
    else:  # The linear fit alone gets this marginal nearly right, so either may win.
        assert best["score"] == best["delta_pt"] and float(second["score"]) < 10


def test_the_launch_files_pass_their_arguments_on_unchanged(tmp_path):
    fake_program(tmp_path, "srun", 'printf "%s\\n" "$@" "$JAX_LOCAL_DEVICE_IDS"')
    fake_program(tmp_path, "git", "true")
    environment = fake_program(tmp_path, "gcloud", 'echo "$7"') | {"SLURM_GPUS_ON_NODE": "2"}
    arguments = ["--config", "top", "--workdir", "a b; $HOME"]

    def last_lines(*line):
        return subprocess.check_output(["bash", *line], env=environment, text=True).splitlines()

    expected = ["jaxunfold.train", "--distributed", *arguments]
    assert last_lines(LAUNCH / "slurm_gpu.sh", *arguments)[-7:] == [*expected, "0,1"]
    remote = last_lines(LAUNCH / "tpu_vm.sh", "vm", "zone", *arguments)[-1]
    assert last_lines("-c", f'printf "%s\\n" {remote.partition(" -m ")[2]}') == expected
