"""Chunks of any sizes as chunks of one size."""

from collections.abc import Iterable, Iterator, Sequence

from jaxunfold.data.batch import Batch
from jaxunfold.data.events import Events


def evenly[Piece: (Events, Batch)](pieces: Iterable[Piece], rows: int) -> Iterator[Piece]:
    """`rows` at a time; only the last may be shorter."""
    held: list[Piece] = []
    for piece in pieces:
        held.append(piece)
        if sum(map(len, held)) >= rows:
            piece = joined(held)
            whole = len(piece) - len(piece) % rows
            held = [piece[whole:]] if whole < len(piece) else []
            for start in range(0, whole, rows):
                yield piece if len(piece) == rows else piece[start : start + rows]
    if sum(map(len, held)):
        yield joined(held)


def joined[Piece: (Events, Batch)](pieces: Sequence[Piece]) -> Piece:
    return pieces[0] if len(pieces) == 1 else pieces[0].concatenate(pieces)
