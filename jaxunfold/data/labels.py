"""What the label of a column or the name of a file says: quantity, level and unit."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache

from jaxunfold.errors import InputError

GEV = {"kev": 1e-6, "mev": 1e-3, "gev": 1.0, "tev": 1e3}
_UNIT = re.compile(r"(?<![a-z0-9])[kmgt]ev(?![a-z0-9])", re.IGNORECASE)
_UNIT_WORDS = re.compile(r"\[[^\]]*\]|\(rad\)|" + _UNIT.pattern + r"(/c(\^?2|²)?)?", re.IGNORECASE)
_LEVEL_WORDS = {
    **dict.fromkeys(("part", "gen", "generated", "truth", "true"), "part"),
    **dict.fromkeys(("reco", "rec", "sim", "simulated", "measured", "det", "detector"), "reco"),
}
# OmniFold-HI's observables. physics.observables has them too, but loads FastJet.
STANDARD = (
    *("pt", "eta", "phi", "m", "n", "z_dyg", "theta_dyg", "kt_dyg", "pt_sd", "m_sd", "z_sd"),
    *("pt_rsd", "n_rsd", "tau1", "tau2", "tau3", "tau4", "tau5"),
)
_ALIASES = {  # By their letters alone.
    **{name.replace("_", ""): name for name in STANDARD},
    **{"η": "eta", "φ": "phi", "mass": "m", "energy": "e", "thdyg": "theta_dyg", "masssd": "m_sd"},
    **{"pass": "passed", "valid": "mask"},
}
_ENERGY = re.compile(r"(^|_)(p[txyz]|[ehkm]t|e|energy|met|m|mass|m(jj|ll|tt))\d?(_|$)", re.I)


def words(label: str) -> list[str]:
    """The lower-case words of a label, without its unit: `Tau 1 (GeV)` is `tau1`."""
    text = re.sub(r"[\W_]+", " ", _UNIT_WORDS.sub(" ", label).lower())
    text = re.sub(r"\b(gen|truth|reco)jet", r"\1 jet", text)
    return re.sub(r"(?<=[a-z]) (?=\d)", "", text).split()


@lru_cache(4096)
def level_of(label: str) -> tuple[str | None, tuple[str, ...]]:
    """The level that the label names, if just one, and its other words."""
    found = words(label)
    # N_part, the number of participants, is not a level.
    named = [w for n, w in enumerate(found) if w in _LEVEL_WORDS and (w, n) != ("part", 1)]
    named = named or [word for word in found if word == "part" and found[0] != "n"]
    if len({_LEVEL_WORDS[word] for word in named}) != 1:
        return None, tuple(found)
    return _LEVEL_WORDS[named[0]], tuple(word for word in found if word not in named)


def quantity(label: str) -> str:
    """The name of what a column holds: `gen_pT_jet [GeV]` holds `pt`."""
    rest = level_of(label)[1]
    name = "_".join([word for word in rest if word not in ("jet", "jets", "features")] or rest)
    return _ALIASES.get(re.sub(r"^jet|_|jet$", "", name), name)


def unit_of(label: str) -> str | None:
    found = _UNIT.search(label)
    return found and found.group().lower()


def is_energy(name: str) -> bool:
    """Whether a quantity of this name is a momentum, mass or energy."""
    return bool(_ENERGY.search(name))


def find(wanted: str, labels: Iterable[str], kind: str = "column") -> str:
    """The label that is `wanted`, or differs from it in letter case, spacing and unit alone."""
    labels = list(labels)
    if wanted in labels:
        return wanted
    alike = [label for label in labels if words(label) == words(wanted)]
    if len(alike) == 1:
        return alike[0]
    closest = ", ".join(map(repr, difflib.get_close_matches(wanted, labels, n=4, cutoff=0)))
    raise InputError(f"there is no {kind} {wanted!r}. The closest: {closest or 'there are none'}.")
