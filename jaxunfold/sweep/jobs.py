"""Groups of trials as submitit jobs, each in a process of its own, here or on Slurm."""

import importlib
import logging
import os
import shutil
import time
import traceback
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit

from jaxunfold.errors import DivergenceError, InputError
from jaxunfold.sweep.trials import DIVERGED, FAILED, Ranking, Record, Trial, digest

_LOCAL_MINUTES, _SLURM_MINUTES = 10**6, 240
_POLL_SECONDS = 0.2
_GPUS = "CUDA_VISIBLE_DEVICES"

log = logging.getLogger(__name__)


class Work(submitit.helpers.Checkpointable):
    """Stores each trial's record. Slurm requeues it when it is preempted or out of time."""

    def __init__(self, trials: Sequence[Trial], ranking: Ranking, workdir: Path) -> None:
        self.trials, self.ranking, self.workdir = trials, ranking, workdir
        self.folder = workdir / "running" / digest([trial.name for trial in trials])
        self._gpus = os.environ.get(_GPUS)

    def __call__(self) -> None:
        if os.environ.get("SUBMITIT_EXECUTOR") == "local":  # That executor hides all GPUs.
            del os.environ[_GPUS]
            os.environ.update({} if self._gpus is None else {_GPUS: self._gpus})
        from jaxunfold.training.devices import enable_compilation_cache

        enable_compilation_cache()
        configs = [trial.config for trial in self.trials]
        name = "generative" if configs[0].method == "generative" else "reweighting"
        method = importlib.import_module(f"{__package__}.{name}")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            records = method.run(configs, self.ranking, self.folder)
            for trial, record in zip(self.trials, records, strict=True):
                trial.store(self.workdir, record)
        except (DivergenceError, InputError) as error:
            traceback.print_exc()
            diverged = isinstance(error, DivergenceError)
            # One trial may have taken the others with it; they are then tried one by one.
            if len(self.trials) == 1:
                record = Record(DIVERGED if diverged else FAILED, message=str(error))
                self.trials[0].store(self.workdir, record)
        shutil.rmtree(self.folder)


def executor(workdir: Path, slurm: Mapping[str, Any] | None) -> submitit.Executor:
    """`slurm` holds sbatch options, by their long names."""
    if slurm is None:
        local = submitit.LocalExecutor(workdir / "logs")
        local.update_parameters(timeout_min=_LOCAL_MINUTES, stderr_to_stdout=True)
        return local
    cluster = submitit.SlurmExecutor(workdir / "logs", max_num_timeout=20)
    cluster.update_parameters(
        job_name="jaxunfold-sweep",
        time=_SLURM_MINUTES,
        stderr_to_stdout=True,
        additional_parameters=dict(slurm),
    )
    return cluster


def run_groups(
    groups: Sequence[Sequence[Trial]],
    ranking: Ranking,
    workdir: Path,
    slurm: Mapping[str, Any] | None,
    most: int,
) -> Iterator[Trial]:
    """Each trial once it has a record, with up to `most` jobs at a time."""
    submitter, waiting = executor(workdir, slurm), deque(groups)
    running: list[tuple[submitit.Job, Sequence[Trial]]] = []
    try:
        while waiting or running:
            while waiting and len(running) < most:
                group = waiting.popleft()
                running.append((_submit(submitter, Work(group, ranking, workdir)), group))
                log.info("Started %d trial(s); log: %s", len(group), running[-1][0].paths.stdout)
            time.sleep(_POLL_SECONDS)
            for job, group in [entry for entry in running if entry[0].done()]:
                running.remove((job, group))
                lacking = [trial for trial in group if trial.record(workdir) is None]
                if len(group) > 1:
                    waiting.extend([trial] for trial in lacking)
                    group = [trial for trial in group if trial not in lacking]
                elif lacking:
                    lacking[0].store(workdir, Record(FAILED, message=_last_words(job)))
                yield from group
    finally:
        for job, _ in running:
            job.cancel(check=False)


def _submit(submitter: submitit.Executor, work: Work) -> submitit.Job:
    try:
        return submitter.submit(work)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the job. Check the --slurm options.\n{error}") from None


def _last_words(job: submitit.Job) -> str:
    lines = (job.stdout() or "").strip().splitlines() or ["no output"]
    return f"the job ended as {job.state}: {lines[-1]} (see {job.paths.stdout})"
