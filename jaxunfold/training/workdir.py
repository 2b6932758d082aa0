"""A workdir belongs to one config and one set of inputs."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from jaxunfold.config.loading import flatten
from jaxunfold.config.schema import Config
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike, write_json
from jaxunfold.training import hosts

FORMAT = "jaxunfold-workdir"
VERSION = 1
MANIFEST = "run.json"
_SCRATCH = ".scratch"
_OUTPUTS = ("unfolded.h5", "metrics.json", "report.pdf", "checkpoints", "logs", "model", _SCRATCH)


def provenance(config: Config, checksums: Mapping[str, str]) -> dict[str, Any]:
    """What made a workdir or a result. `checksums` is keyed like `config.data`."""
    return {
        "config": config.model_dump(mode="json"),
        "inputs": dict(checksums),
        "versions": {name: version(name) for name in ("jaxunfold", "jax")},
    }


def read_manifest(workdir: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((workdir / MANIFEST).read_text())
    except OSError, ValueError:
        manifest = {}
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(
            f"{workdir} is not a workdir: it has no valid {MANIFEST}. "
            "Give a folder made by `python -m jaxunfold.train`."
        )
    if manifest["version"] != VERSION:
        raise InputError(
            f"{workdir} has format version {manifest['version']} and this jaxunfold reads "
            f"{VERSION}. Upgrade jaxunfold."
        )
    return manifest


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    before, now = flatten(stored["config"]), flatten(wanted["config"])
    # Inputs are compared by content, so that a file may move but not change.
    inputs = sorted({*stored["inputs"], *wanted["inputs"]})
    paths = {f"data.{name}" for name in inputs}
    return [
        f"{key} was {before.get(key)!r}, now {now.get(key)!r}"
        for key in {**before, **now}
        if key not in paths and before.get(key) != now.get(key)
    ] + [
        f"data.{name} holds other events"
        for name in inputs
        if stored["inputs"].get(name) != wanted["inputs"].get(name)
    ]


@contextmanager
def claim(path: PathLike, config: Config, checksums: Mapping[str, str]) -> Iterator[Path]:
    """Create or reopen a workdir for this job, and keep other jobs out of it.

    The first host takes it; the others check that they see it and were given the same job.
    """
    workdir = Path(path).expanduser()
    wanted = {"format": FORMAT, "version": VERSION, **provenance(config, checksums)}
    with ExitStack() as stack:
        with _together(f"the first host could not take {workdir}. See its message."):
            if hosts.is_first():
                stack.enter_context(_held(workdir, wanted))
        with _together(f"another host cannot join the job in {workdir}. See its message."):
            if not hosts.is_first():
                _check_shared(workdir, wanted)
        yield workdir
        hosts.wait()


@contextmanager
def _together(message: str) -> Iterator[None]:
    """An error on one host stops all at once, where they would wait for it."""
    try:
        yield
    except Exception:
        hosts.anywhere(True)
        raise
    if hosts.anywhere(False):
        raise InputError(message)


def _check_shared(workdir: Path, wanted: Mapping[str, Any]) -> None:
    if not (workdir / MANIFEST).exists():
        raise InputError(
            f"this host does not see the first host's {workdir}. "
            "Give all hosts one --workdir on a shared file system."
        )
    if changed := _differences(read_manifest(workdir), wanted):
        raise InputError(f"this host has another job: {changed[0]}. Start the same on every host.")


@contextmanager
def _held(workdir: Path, wanted: Mapping[str, Any]) -> Iterator[None]:
    workdir.mkdir(parents=True, exist_ok=True)
    lock = FileLock(workdir / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{workdir} is in use by another run. Wait for it, or choose another --workdir."
        ) from None
    try:
        if (workdir / MANIFEST).exists():
            if changed := _differences(read_manifest(workdir), wanted):
                more = f" and {len(changed) - 4} more" if len(changed) > 4 else ""
                raise InputError(
                    f"{workdir} was made with another config: {'; '.join(changed[:4])}{more}. "
                    "Choose another --workdir, or restore the settings to resume."
                )
        elif taken := [name for name in _OUTPUTS if (workdir / name).exists()]:
            raise InputError(
                f"{workdir} already holds {taken[0]}, which is not from a jaxunfold run. "
                "Choose another --workdir."
            )
        else:
            write_json(workdir / MANIFEST, wanted)
        for left_by_a_kill in (workdir / _SCRATCH, *workdir.glob(f"model/**/{_SCRATCH}")):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        yield
    finally:
        lock.release()


@contextmanager
def scratch(workdir: Path | None) -> Iterator[Path]:
    """A folder for the time being: in the workdir if there is one, since /tmp is often small."""
    parent = None if workdir is None else workdir / _SCRATCH
    if parent is not None:
        parent.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="jaxunfold-", dir=parent) as folder:
        yield Path(folder)
