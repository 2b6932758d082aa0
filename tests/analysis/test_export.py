"""Each writer is read back with its format's own library, against sums made here with NumPy."""

import json
import shutil
from dataclasses import replace
from itertools import count

import awkward as ak
import h5py
import numpy as np
import pytest
import uproot
import yaml
from hepdata_validator.full_submission_validator import FullSubmissionValidator
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pyarrow import parquet

from jaxunfold import Events, InputError, Jets, Level, Result, cut

METADATA = {
    "method": "omnifold",
    "config": {"seed": 7},
    "inputs": {"simulation": "ab12", "measured": "cd34"},
    "versions": {"jaxunfold": "0.1.0"},
    "corrections": ["purity", "efficiency"],
    "systematics": ["jes"],
}
AWKWARD = ["$\\bad{$", "a: [b]", "source", "weights_nominal", "1", "<b>é", "a.b", "a b", "null"]
NAMES = st.sampled_from(AWKWARD) | st.text(
    st.characters(exclude_categories=["C"], exclude_characters="/"), min_size=1, max_size=80
).filter(lambda name: name != ".")
EDGES = np.array([-1.5, -0.2, 0.1, 2.0])
quick = settings(max_examples=10, deadline=None, derandomize=True, database=None)


def sample(rng, names, rows, jets=False):
    counts = rng.integers(1, 4, rows)
    constituents = Jets(counts, *rng.uniform(0.1, 2, (3, counts.sum())).astype("f4"))
    passed = (rng.random(rows) < 0.8) | (np.arange(rows) == 0)
    part = Level(constituents if jets else None, {n: rng.normal(size=rows) for n in names}, passed)
    return Events(part, weights=rng.normal(1, 0.7, rows), source=rng.integers(0, 50, rows))


@st.composite
def results(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    names = draw(st.lists(NAMES, min_size=1, max_size=3, unique=True))
    families = st.sampled_from(["data_bootstrap", "seed", "jes", "nominal"]) | NAMES
    sizes = draw(st.dictionaries(families, st.integers(1, 3), max_size=3))
    rows, jets = draw(st.integers(1, 40)), draw(st.booleans())
    others = tuple(sample(rng, names, 5 + n, jets) for n in range(draw(st.integers(0, 2))))
    return replace(
        Result.from_events(sample(rng, names, rows, jets)),
        replicas={k: rng.normal(1, 0.3, (n, rows)).astype("f4") for k, n in sizes.items()},
        variations={"other generator": others} if others else {},
        metadata=METADATA,
    )


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("export"), count()
    return lambda ending: folder / f"out{next(numbers)}{ending}"


@pytest.fixture(scope="module")
def plain():
    rng = np.random.default_rng(0)
    events = sample(rng, ["phi", "x"], 500)
    replicas = {"data_bootstrap": events.weights * rng.poisson(1, (4, 500))}
    return replace(Result.from_events(events), replicas=replicas, metadata=METADATA)


def read_table(path):
    if path.suffix == ".root":
        with uproot.open(path) as file:
            assert file["events"].classname == "TTree"
            return file["events"].arrays(library="np"), json.loads(file["provenance"])
    if path.suffix == ".parquet":
        table = parquet.ParquetFile(path).read()
        return table.to_pydict(), json.loads(table.schema.metadata[b"provenance"])
    with h5py.File(path) as file:
        columns = {name: values[:] for name, values in file["events"].items()}
        for name, values in file.get("constituents", {}).items():
            columns[f"constituent_{name}"] = ak.unflatten(values[:], columns["nconstituent"])
        return columns, json.loads(file.attrs["provenance"])


def read_hepdata(path):
    validator = FullSubmissionValidator(autoload_remote_schemas=False)
    assert validator.validate(archive=str(path)), {
        file: [each.message for each in found] for file, found in validator.get_messages().items()
    }
    shutil.unpack_archive(path, folder := path.with_name(f"{path.name}-unpacked"))
    head, *tables = yaml.safe_load_all((folder / "submission.yaml").read_text())
    contents = [yaml.safe_load((folder / table["data_file"]).read_text()) for table in tables]
    return head, tables, contents, json.loads((folder / "provenance.json").read_text())


def column(variable, key="value"):
    return np.array([row[key] for row in variable["values"]])


def assert_provenance(about):
    assert about["seed"] == 7
    assert all(about[key] == METADATA[key] for key in ("config", "inputs", "versions"))
    assert about["corrections"] == ["purity", "efficiency"]


@pytest.mark.parametrize("ending", [".h5", ".parquet", ".root"])
@quick
@given(result=results())
def test_a_table_gives_back_the_events_and_every_covariance(place, ending, result):
    names = list(result.part.features)
    result.write_table(path := place(ending), names)
    columns, about = read_table(path)
    assert_provenance(about)
    assert list(about["observables"].values()) == names
    passed, nominal = result.part.passed, slice(about["nominal_rows"])
    assert np.array_equal(columns["weights_nominal"][nominal], result.weights[passed])
    assert np.array_equal(columns["source"][nominal], result.source[passed])
    if result.part.jets is not None:
        jets = result.part.jets[passed]
        found = ak.from_iter(columns["constituent_eta"][nominal])
        assert ak.num(found).tolist() == jets.counts.tolist()
        assert ak.flatten(found).tolist() == jets.eta.tolist()
    assert about["uncertainties"].keys() == {*result.replicas, *result.variations}
    for key, name in about["observables"].items():
        values, expected = np.asarray(columns[key]), result.histogram(name, EDGES)
        assert np.array_equal(values[nominal], result.values(name)[passed])

        def binned(weights, values=values):
            return np.histogram(values, EDGES, weights=np.asarray(columns[weights], float))[0]

        assert np.allclose(binned("weights_nominal"), expected.values)
        for family, recipe in about["uncertainties"].items():
            draws = np.array([binned(each) for each in recipe["columns"]])
            shifts = draws - expected.values
            sampled = "sample covariance" in recipe["covariance"]
            covariance = np.cov(draws.T) if sampled else shifts.T @ shifts / len(shifts)
            assert np.allclose(covariance, expected.covariances[family], atol=1e-9)


def test_replica_columns_are_named_as_in_the_atlas_release(plain, place):
    both = {"simulation_bootstrap": np.ones((2, 500)), "seed": np.ones((2, 500))}
    result = replace(plain, replicas={**plain.replicas, **both, "jes": np.ones((1, 500))})
    result.write_table(path := place(".parquet"))
    assert list(read_table(path)[0]) == [
        *("phi", "x", "source", "weights_nominal"),
        *(f"weights_bootstrap_data_{k}" for k in range(4)),
        *("weights_bootstrap_mc_0", "weights_bootstrap_mc_1"),
        *("weights_ensemble_0", "weights_ensemble_1", "weights_jes"),
    ]


@quick
@given(result=results())
def test_root_histograms_round_trip(place, result):
    bins = dict.fromkeys(result.part.features, EDGES)
    result.write_histograms(path := place(".root"), bins)
    with uproot.open(path) as file:
        about = json.loads(file["provenance"])
        assert_provenance(about)
        assert [each["observables"] for each in about["histograms"].values()] == [[n] for n in bins]
        for folder, described in about["histograms"].items():
            expected = result.histogram(described["observables"][0], EDGES)
            values = file[folder]["values"]
            assert np.array_equal(values.axis().edges(), EDGES)
            assert np.array_equal(values.values(), expected.values)
            assert np.allclose(values.errors(), expected.errors)
            assert np.allclose(file[folder]["covariance"].values(), expected.covariance)
            assert list(described["covariances"].values()) == list(expected.covariances)
            for key, family in described["covariances"].items():
                assert np.array_equal(file[folder][key].values(), expected.covariances[family])


@quick
@given(result=results(), ending=st.sampled_from([".zip", ".tar.gz"]))
def test_a_hepdata_submission_is_valid_and_round_trips(place, result, ending):
    bins = dict.fromkeys(result.part.features, EDGES)
    result.write_hepdata(path := place(ending), bins)
    head, _, contents, about = read_hepdata(path)
    assert_provenance(about)
    assert "Corrected for: the detector response, fakes, misses." in head["comment"]
    assert list(about["observables"].values()) == [[name] for name in bins]
    for name, values, matrices in zip(bins, contents[::2], contents[1::2], strict=True):
        expected = result.histogram(name, EDGES)
        (axis,), (heights,) = values["independent_variables"], values["dependent_variables"]
        assert "$" not in axis["header"]["name"].replace("\\$", "")
        assert np.array_equal([column(axis, "low"), column(axis, "high")], [EDGES[:-1], EDGES[1:]])
        assert np.array_equal(column(heights), expected.values)
        errors = [[each["symerror"] for each in row.get("errors", ())] for row in heights["values"]]
        assert np.allclose([np.linalg.norm(each) for each in errors], expected.errors)
        total, *families = (column(each).reshape(3, 3) for each in matrices["dependent_variables"])
        assert np.allclose(total, expected.covariance)
        assert np.array_equal(families, list(expected.covariances.values()))


def test_a_joint_cross_section_has_its_bins_in_order_and_its_units(plain, place):
    bins, units = {("phi", "x"): (EDGES, [-1, 0, 3])}, {"density": True, "luminosity": 50}
    plain.write_hepdata(path := place(".zip"), bins, keywords={"cmenergies": 5020}, **units)
    _, tables, (values, matrices), _ = read_hepdata(path)
    assert tables[0]["keywords"] == [{"name": "cmenergies", "values": [5020]}]
    (heights,), axes = values["dependent_variables"], values["independent_variables"]
    assert heights["header"]["units"] == "pb/rad"
    inside, area = True, 1
    for name, axis in zip(("phi", "x"), axes, strict=True):
        low, high = column(axis, "low")[:, None], column(axis, "high")[:, None]
        inside &= (plain.values(name) >= low) & (plain.values(name) < high)
        area = area * (high - low)
    filling = inside / area / 50
    assert np.allclose(column(heights), filling @ plain.weights)
    expected = np.cov(filling @ plain.replicas["data_bootstrap"].T)
    assert np.allclose(column(matrices["dependent_variables"][0]), expected.ravel())
    found = plain.to_hists(bins, **units)["phi_vs_x"]
    assert np.allclose(found["values"].values().ravel(), column(heights))
    assert np.allclose(found["covariance"].values(), expected)
    assert_provenance(found["values"].metadata["provenance"])


def test_an_ibu_result_is_published_in_its_own_open_ended_bins(plain, place):
    result = replace(plain, metadata={**METADATA, "bins": {"part": {"x": [None, -1, 0, 1, None]}}})
    result.write_hepdata(path := place(".zip"))
    (values, _) = read_hepdata(path)[2]
    expected = result.histogram("x", [-np.inf, -1, 0, 1, np.inf])
    assert np.array_equal(column(values["dependent_variables"][0]), expected.values)
    result.write_histograms(path := place(".root"))
    with uproot.open(path) as file:
        assert np.array_equal(file["x/values"].values(flow=True), expected.values)
        assert np.allclose(file["x/covariance"].values(flow=True), expected.covariance)


def test_a_name_that_looks_like_a_formula_is_drawn_as_text():
    result = Result.from_events(sample(np.random.default_rng(0), [AWKWARD[0]], 50))
    axes = Figure().add_subplot()
    result.to_hists()[AWKWARD[0]]["values"].plot(ax=axes)
    axes.figure.draw_without_rendering()
    assert axes.get_xlabel() == "\\$\\bad{\\$"


def test_a_systematic_shift_counts_from_the_nominal(plain):
    up_and_down = np.outer([1.1, 0.9], plain.weights)
    histogram = replace(plain, replicas={"jes": up_and_down}).histogram("x", EDGES)
    assert np.allclose(np.sqrt(histogram.variances["jes"]), 0.1 * histogram.values)
    assert "statistical" in histogram.covariances


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda r, p: r.write_table(p / "a.csv"), r"a\.csv.*\.parquet"),
        (lambda r, p: r.write_table(p / "a.h5", ["y"]), "no observable 'y'"),
        (lambda r, p: cut(r, "x>99").write_table(p / "a.h5"), "Loosen the cuts"),
        (lambda r, p: r.write_histograms(p / "a.root", {"x": 3000}), "at most 2,000"),
        (lambda r, p: r.write_hepdata(p / "a.zip", {"x": 600}), "10 MB"),
        (lambda r, p: r.write_hepdata(p / "a.zip", keywords={"beam": "p"}), "no keyword 'beam'"),
        (lambda r, p: r.write_hepdata(p / "a.zip", luminosity=0), "luminosity"),
        (lambda r, p: r.write_hepdata(p / "a.zip", {"x": [0, np.inf]}, density=True), "open-ended"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(plain, tmp_path, write, message):
    with pytest.raises(InputError, match=message):
        write(plain, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_old_table(plain, tmp_path, monkeypatch):
    plain.write_table(path := tmp_path / "a.parquet")
    before = path.read_bytes()

    def fill_the_disk(table, where, **options):
        where.write_bytes(b"PAR1")
        raise OSError("No space left on device")

    monkeypatch.setattr(parquet, "write_table", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        plain.write_table(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


def test_the_command_writes_all_outputs_or_none(plain, tmp_path, command):
    plain.save(tmp_path / "unfolded.h5")
    options = [
        *(tmp_path, "--histograms", tmp_path / "h.root", "--hepdata", tmp_path / "s.zip"),
        *("--bins", "x=-1,0,2", "phi=3", "--joint", "x=2", "phi=0,1,2", "--cut", "phi>0"),
        "--normalised",
    ]
    refused = command("export", *options, "--table", tmp_path / "unfolded.h5")
    assert refused.returncode and "is an event file" in refused.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["unfolded.h5"]

    done = command("export", *options, "--table", tmp_path / "events.h5")
    assert done.returncode == 0, done.stderr
    columns, about = read_table(tmp_path / "events.h5")
    assert about["cuts"] == ["phi>0"] and columns["phi"].min() > 0
    counts = np.histogram(columns["x"], [-1, 0, 2], weights=columns["weights_nominal"])[0]
    _, tables, contents, _ = read_hepdata(tmp_path / "s.zip")
    assert [table["name"] for table in tables[::2]] == ["x", "phi", "x_vs_phi"]
    assert np.allclose(column(contents[0]["dependent_variables"][0]), counts / counts.sum())
    with uproot.open(tmp_path / "h.root") as file:
        assert np.allclose(file["x/values"].values(), counts / counts.sum())
