"""A network's training log, as JSON lines and as TensorBoard events."""

import json
from pathlib import Path
from typing import Any

from clu import parameter_overview
from tensorboardX import SummaryWriter

from jaxunfold.files import atomic

Record = dict[str, float]


class Log:
    """Keeps its records in memory and, given a folder, on disk."""

    def __init__(
        self, folder: Path | None, name: str, params: Any, step: int, writing: bool = True
    ) -> None:
        """Continue at `step`: what a killed run logged past its last checkpoint is dropped.

        A log that is not `writing` only starts from what is on disk.
        """
        self.records: list[Record] = []
        self._folder, self._name, self._start = folder if writing else None, name, step
        self._board: SummaryWriter | None = None
        if folder is None:
            return
        self._path = folder / f"{name}.jsonl"
        # A kill can cut the last line short; whole lines end in a newline.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        self.records = [record for record in map(json.loads, lines) if record["step"] <= step]
        if not writing:
            return
        with atomic(self._path) as scratch:
            scratch.write_text("".join(json.dumps(record) + "\n" for record in self.records))
        overview = parameter_overview.get_parameter_overview(params, include_stats=False)
        (folder / f"{name}-parameters.txt").write_text(overview + "\n")

    def write(self, record: Record) -> None:
        self.records.append(record)
        if self._folder is None:
            return
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        if self._board is None:
            events = self._folder / "tensorboard" / self._name
            self._board = SummaryWriter(str(events), purge_step=self._start + 1, flush_secs=10)
        for key in record.keys() - {"step"}:
            self._board.add_scalar(key, record[key], record["step"])

    def close(self) -> None:
        if self._board is not None:
            self._board.close()
