"""A whole sweep: propose trials, run those that are not done, and rank them."""

import logging
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.sweep import jobs, outputs
from jaxunfold.sweep.space import Point, Sweep
from jaxunfold.sweep.trials import DONE, FAILED, Maker, Record, Trial, checked, grouped

_SLURM_JOBS = 64

log = logging.getLogger(__name__)


def scan(
    config: Any,
    sweep: Sweep,
    workdir: PathLike,
    slurm: Mapping[str, Any] | None = None,
    most_jobs: int | None = None,
) -> outputs.Ranked:
    """Scan around `config`, a ConfigDict. The trials and their records, the best first."""
    if most_jobs is not None and most_jobs < 1:
        raise InputError(f"--jobs is {most_jobs}. Give 1 or more.")
    if slurm is not None and not shutil.which("sbatch"):
        raise InputError("there is no sbatch here. Start on a Slurm login node, or drop --slurm.")
    make = Maker(checked(config.to_dict()), sweep)
    folder = Path(workdir).expanduser().resolve()
    if not (folder / "trials").is_dir():
        for name in ("results.csv", "results.pdf", "best_config.py", "running", "run.json"):
            if (folder / name).exists():
                raise InputError(f"{workdir} holds {name} and no sweep. Choose another --workdir.")
        (folder / "trials").mkdir(parents=True)
    # One local job uses all cores, or all of a GPU's memory.
    most = most_jobs or (1 if slurm is None else _SLURM_JOBS)
    try:
        with FileLock(folder / ".lock", blocking=False):
            ranked = _search(sweep, make, folder, slurm, most)
    except Timeout:
        raise InputError(f"{workdir} is in use. Wait, or choose another --workdir.") from None
    if ranked[0][1].status != DONE:
        raise InputError(f"no trial finished; see {workdir}/results.csv. {ranked[0][1].message}")
    log.info("Best: %s", _line(*ranked[0]))
    log.info("results.csv, results.pdf and best_config.py are in %s", workdir)
    return ranked


def _search(
    sweep: Sweep, make: Maker, workdir: Path, slurm: Mapping[str, Any] | None, most: int
) -> outputs.Ranked:
    history: list[tuple[Point, float | None]] = []
    known: dict[str, tuple[Trial, Record]] = {}

    def note(trial: Trial) -> None:
        record = trial.record(workdir)
        assert record is not None
        known[trial.name] = trial, record
        log.info("%s", _line(trial, record))

    def ranked() -> outputs.Ranked:
        def order(entry: tuple[Trial, Record]) -> tuple[float, str]:
            return math.inf if entry[1].score is None else entry[1].score, entry[0].name

        return sorted(known.values(), key=order)

    while points := sweep.propose(history):
        trials = [make(sweep.changes(point)) for point in points]
        due = []
        for trial in {trial.name: trial for trial in trials if trial.name not in known}.values():
            record = trial.record(workdir)
            # A failure may have been the machine's; a divergence would only happen again.
            if trial.config is not None and (record is None or record.status == FAILED):
                trial.forget(workdir)
                due.append(trial)
            else:
                note(trial)
        groups = grouped(due, sweep.together)
        for trial in jobs.run_groups(groups, make.ranking, workdir, slurm, most):
            note(trial)
            outputs.write_table(ranked(), workdir)
        history += [(p, known[t.name][1].score) for p, t in zip(points, trials, strict=True)]
        outputs.write(ranked(), make.ranking.metric, workdir)
    return ranked()


def _line(trial: Trial, record: Record) -> str:
    changes = ", ".join(f"{key}={value}" for key, value in trial.changes.items())
    outcome = (
        f"{record.score:.6g}" if record.status == DONE else f"{record.status}, {record.message}"
    )
    return f"{changes}: {outcome}"
