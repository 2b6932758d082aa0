import io

import matplotlib as mpl
import numpy as np
import pytest
from pypdf import PdfReader

from jaxunfold import InputError, Level, Result
from jaxunfold.analysis import plots

pytestmark = pytest.mark.filterwarnings("error")


def table(values, name="x"):
    return Result(Level(features={name: np.array(values, float)}))


def test_what_lies_outside_the_range_shows_in_the_ratio():
    settings = dict(mpl.rcParams)
    figure = table([0.5, 2, 9, 9], "stage_pt").plot(
        "stage_pt", [0, 1, 3], truth=table([0.5, 2], "pt")
    )
    main, ratio = figure.axes
    np.testing.assert_allclose(main.lines[1].get_ydata()[::2], [0.25, 0.125])
    np.testing.assert_allclose(ratio.lines[1].get_ydata(), 0.5)
    assert "50.0%" in main.get_title("right")
    assert "[GeV]" in ratio.get_xlabel()
    assert dict(mpl.rcParams) == settings


def test_users_text_is_printed_as_it_is():
    name, labels = r"$\bad_{$", ["_first", r"$a^$ \$ b", "喷注"]
    histogram = table([0.5, 1.5], name).histogram(name)
    figure = plots.distribution([plots.Curve(label, histogram) for label in labels], title="$5 $6")
    figure.savefig(file := io.BytesIO(), format="pdf")
    text = PdfReader(file).pages[0].extract_text()
    for expected in (name, *labels[:2], r"\u55b7\u6ce8", "$5 $6"):
        assert expected in text


def test_two_dimensions_are_refused_with_a_remedy():
    with pytest.raises(InputError, match="to_hist"):
        table([0.5, 1.5]).plot(("x", "x"))
