"""The first page: yields, notes and the table of Δ."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from matplotlib.figure import Figure

from jaxunfold.analysis import provenance, style
from jaxunfold.analysis.pages import table
from jaxunfold.analysis.pages.table import Text, number

_COLUMNS = {
    "delta": "Δ",
    "floor": "Floor",
    "calibrated_delta": "Calibrated Δ",
    "prior_delta": "Prior Δ",
    "detector_delta": "Detector Δ",
    "correlation": "Correlation",
    "prior_shift": "To prior",
    "detector_shift": "To detector",
}
_FOOTNOTE = (
    "Δ = 1000 · ½ Σ (p − q)² / (p + q) against the truth, with the weight outside the range as a "
    "bin of its own. The floor is Δ between two independent samples of these sizes."
)
_FOOTNOTE_WITHOUT_TRUTH = (
    "Δ = 1000 · ½ Σ (p − q)² / (p + q) from the result to the detector level or prior: how far "
    "the unfolding moved a distribution, which says nothing of its accuracy."
)


def _amount(value: float, error: float) -> str:
    """To the second figure of the error."""
    if not 1e-4 < error < 1e9:
        return f"{value:.4g}"
    return f"{value:,.{max(0, 1 - math.floor(math.log10(error)))}f}"


def _sentences(summary: Mapping[str, Any]) -> list[Text]:
    found, error = summary["yield"], summary["yield_error"]
    facts = (
        f"Method: {summary['method']}. {summary['rows']:,} rows from {summary['events']:,} events. "
        f"Yield {_amount(found, error)} ± {_amount(error, error)}"
    )
    if true_yield := summary["true_yield"]:
        facts += f"; true yield {_amount(true_yield, error)} (ratio {found / true_yield:.3f})"
    texts = [f"{facts}.", *summary["notes"]]
    if summary["provenance"]["corrections"] is not None:
        texts.insert(1, provenance.describe_corrections(summary["provenance"]))
    warnings = summary.get("validation", {}).get("warnings", ())
    checks = ", ".join(dict.fromkeys(warning.partition(":")[0].lower() for warning in warnings))
    alert = Text(f"The validation pages have warnings: {checks}.", is_alert=True)
    return [*map(Text, texts), *[alert] * bool(warnings)]


def pages(summaries: Mapping[str, Mapping[str, Any]]) -> Iterator[Figure]:
    for label, summary in summaries.items():
        found = summary["observables"]
        columns = {
            header: {
                name: Text(number(numbers.get(key), 3 if key == "correlation" else None))
                for name, numbers in found.items()
            }
            for key, header in _COLUMNS.items()
            if any(numbers.get(key) is not None for numbers in found.values())
        }
        footnote = _FOOTNOTE if _COLUMNS["delta"] in columns else _FOOTNOTE_WITHOUT_TRUTH
        title = f"Summary: {style.short(label, 60)}"
        yield from table.pages(title, _sentences(summary), columns, footnote)
