"""The checks' numbers in words, and which of them need attention."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxunfold.analysis.pages.table import number, p_text
from jaxunfold.validation.support import FEW_EVENTS

SIGNIFICANCE = 0.01
_LEAST_RECOVERED = 0.5
_NOTABLE_SHARE = 0.01

Numbers = Mapping[str, Any]


class Finding(NamedTuple):
    check: str
    text: str
    is_warning: bool = False


def is_small(p_value: float | None, tests: int) -> bool:
    """Whether a p-value stands out even among so many tests."""
    return p_value is not None and p_value * tests < SIGNIFICANCE


def _agreement(check: str, subject: str, found: Numbers) -> Finding:
    """`found` holds a χ² test for each observable."""
    yields = f"yield ratio {number(found['yield_ratio'], 3)}"
    tested = {
        k: v["p_value"] for k, v in found["observables"].items() if v.get("p_value") is not None
    }
    if not tested:
        return Finding(check, f"{subject}: {yields}. There are too few replicas for a χ².")
    text = f"{subject}: {p_text(found['p_value'])} over {len(tested)} observables, {yields}"
    if found["p_value"] >= SIGNIFICANCE:
        return Finding(check, f"{text}.")
    return Finding(check, f"{text}; {min(tested, key=tested.__getitem__)} differs most.", True)


def _stresses(stresses: list[Numbers]) -> Finding:
    shares = ", ".join(
        f"{each['recovered']:.0%} of a {each['shape']} in {each['observable']}" for each in stresses
    )
    biased = [
        each["observable"]
        for each in stresses
        if each["recovered"] < _LEAST_RECOVERED or is_small(each.get("p_value"), len(stresses))
    ]
    ending = f"; a bias remains in {', '.join(dict.fromkeys(biased))}." if biased else "."
    return Finding("Stress tests", f"Recovered {shares}{ending}", bool(biased))


def _two_sample(found: Numbers) -> Finding:
    labels = {"prior": "data and prior", "refolded": "data and refolded"}
    labels["truth"] = "truth and result"
    parts = [f"{labels[k]} {v['auc']:.3f} ± {v['error']:.3f}" for k, v in found.items()]
    told_apart = any(v["p_value"] < SIGNIFICANCE for key, v in found.items() if key != "prior")
    return Finding("Two-sample test", f"AUC of {'; '.join(parts)}.", told_apart)


def _effective_sizes(found: Numbers) -> Finding:
    name = max(found, key=lambda name: found[name]["thin_share"] or 0)
    share = found[name]["thin_share"] or 0
    if not share:
        return Finding("Effective size", f"Every filled bin has {FEW_EVENTS} events or more.")
    text = (
        f"Bins of under {FEW_EVENTS} effective events hold up to {share:.2%} of the yield ({name})."
    )
    return Finding("Effective size", text, share > 5 * _NOTABLE_SHARE)


def _support(found: Numbers) -> Finding:
    share = max(found["share"], found["classifier_share"] or 0)
    if not found["regions"] and share < _NOTABLE_SHARE / 10:
        return Finding("Support", "The simulation covers the data.")
    names = dict.fromkeys(name for region in found["regions"] for name in region["ranges"])
    place = f" (in {', '.join(names)})" if names else ""
    text = f"{share:.2%} of the data lie where there is next to no simulation{place}."
    return Finding("Support", text, True)


def findings(numbers: Numbers) -> Iterator[Finding]:
    """From the numbers as metrics.json holds them."""
    if numbers["truth"]:
        yield _agreement("Known truth", "Against the measured file's truth", numbers["truth"])
    if found := numbers["pseudo_data"]:
        subject = f"{found['events']:,} simulated events unfolded, with {found['toys']} toys"
        yield _agreement("Closure", subject, found)
    if stresses := [each for each in numbers["stresses"] if each["recovered"] is not None]:
        yield _stresses(stresses)
    yield _agreement("Refolding", "Against the data", numbers["refolded"])
    if numbers["two_sample"]:
        yield _two_sample(numbers["two_sample"])
    yield _effective_sizes(numbers["effective_sizes"])
    yield _support(numbers["support"])
    yield from (Finding("Not run", note, True) for note in numbers["notes"])
