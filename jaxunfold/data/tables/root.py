"""TTrees and RNTuples, through uproot."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import awkward as ak
import uproot

from jaxunfold.data import labels
from jaxunfold.data.tables.base import Chunk, Table, leaves, reading_as
from jaxunfold.errors import InputError

_USUAL_TREES = ("Delphes", "Events")


class Tree(Table):
    kind = "TTree"

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self.branches = {b.name: b for b in tree.itervalues() if not b.branches}
        # Of a TRefArray, such as a Delphes jet's constituents, only the ids are of use.
        self.references = {
            f"{name}.refs": branch
            for name, branch in self.branches.items()
            if name.endswith((".Constituents", ".Particles"))
        }
        self.names = [*self.branches, *self.references]

    def title(self, name: str) -> str:
        return str(self.branches[name].title) if name in self.branches else ""

    def empty(self) -> Chunk:
        numbers = (uproot.AsDtype, uproot.AsJagged)
        with reading_as("ROOT"):
            return {
                name: ak.Array(
                    branch.interpretation.awkward_form(self.tree.file).length_zero_array()
                )
                for name, branch in self.branches.items()
                if isinstance(branch.interpretation, numbers) or "vector<" in branch.typename
            }

    def chunks(
        self, names: Sequence[str], rows: int | None, counted: Mapping[str, str]
    ) -> Iterator[Chunk]:
        size = self.tree.num_entries
        for start in range(0, size, rows or size or 1):
            span = {"entry_start": start, "entry_stop": start + (rows or size)}
            with reading_as("ROOT"):
                chunk = {
                    name: self.references[name].array(**span)["refs"]
                    if name in self.references
                    else self.branches[name].array(**span)
                    for name in names
                }
            yield chunk


class Tuple(Table):
    kind = "RNTuple"

    def __init__(self, ntuple: Any) -> None:
        self.ntuple = ntuple
        self._empty = leaves(ntuple.arrays(entry_stop=0))
        self.names = list(self._empty)

    def empty(self) -> Chunk:
        return self._empty

    def chunks(
        self, names: Sequence[str], rows: int | None, counted: Mapping[str, str]
    ) -> Iterator[Chunk]:
        size = self.ntuple.num_entries
        for start in range(0, size, rows or size or 1):
            span = {"entry_start": start, "entry_stop": min(size, start + (rows or size))}
            with reading_as("ROOT"):
                chunk = leaves(self.ntuple.arrays(filter_name=list(names), **span))
            yield chunk


@contextmanager
def open_root(path: Path, name: str | None) -> Iterator[Table]:
    with reading_as("ROOT"):
        file = uproot.open(path, array_cache=None, handler=uproot.MultithreadedFileSource)
    with file:
        with reading_as("ROOT"):
            kinds = file.classnames(cycle=False)
            trees = [
                key for key, kind in kinds.items() if kind.endswith(("Tree", "Tuple", "tuple"))
            ]
            tree = file[_choose(trees, name)]
            table = Tree(tree) if isinstance(tree, uproot.TTree) else Tuple(tree)
        yield table


def _choose(trees: Sequence[str], name: str | None) -> str:
    if name is not None:
        return labels.find(name, trees, "tree")
    if not trees:
        raise InputError("holds no TTree or RNTuple. Give a file of events.")
    usual = [tree for tree in trees if tree in _USUAL_TREES or len(trees) == 1]
    if len(usual) != 1:
        raise InputError(f"holds the trees {', '.join(trees)}. Choose with the setting `tree`.")
    return usual[0]
