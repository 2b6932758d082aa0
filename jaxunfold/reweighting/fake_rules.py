"""How far a result moves under the other rule for fakes, which no bootstrap sees."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis import closure
from jaxunfold.analysis.binning import table_edges
from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import FakeRule
from jaxunfold.reweighting.replicas import CLOSURE, OTHER_RULE, Member

WEIGHTS = "other_fake_rule_weights"
LABELS = {
    "individual": "A weight for each fake",
    "shared": "One weight for all fakes",
    "fixed": "Fakes as simulated",
}


def attach(result: Result, rule: FakeRule, weights: Float[np.ndarray, " rows"]) -> Result:
    """Store the weights found with the rule other than `rule`, and how much they differ."""
    other, other_rule = result.with_weights(weights), Member(OTHER_RULE, 0).fake_rule(rule)
    deltas = {}
    for name, values in result.level("part").features.items():
        edges = table_edges(name, values)
        delta = closure.compare(result.histogram(name, edges), other.histogram(name, edges)).delta
        if np.isfinite(delta):
            deltas[name] = delta
    ratio = other.total() / result.total()
    note = f"With {LABELS[other_rule].lower()} the yield changes by {ratio - 1:+.1%}"
    if deltas:
        widest = max(deltas, key=deltas.__getitem__)
        note += f" and the shapes by up to Δ = {deltas[widest]:.2f} ({widest})"
    about = {"rule": rule, "other_rule": other_rule, "yield_ratio": ratio, "deltas": deltas}
    if rule == "individual" and CLOSURE in result.replicas:
        covered = "The closure uncertainty covers what the fakes may absorb."
    else:
        covered = "The uncertainty does not include this."
    notes = [*result.metadata["notes"], f"{note}. {covered}"]
    return replace(
        result,
        extras={**result.extras, WEIGHTS: weights},
        metadata={**result.metadata, "fake_rules": about, "notes": notes},
    )
