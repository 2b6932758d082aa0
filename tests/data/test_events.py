import numpy as np
import pytest

from jaxunfold import Events, InputError, Jets, Level


def jets(counts=(2, 1, 3), **changes):
    total = sum(counts)
    columns = {"pt": np.arange(1.0, total + 1), "eta": np.zeros(total), "phi": np.zeros(total)}
    for name, (index, value) in changes.items():
        columns[name][index] = value
    return Jets(np.array(counts), **columns)


@pytest.mark.parametrize("garbage", [np.nan, np.inf, -7, 1e30])
def test_garbage_in_rows_that_did_not_pass_leaves_no_trace(garbage):
    passed = np.array([True, False, True])
    clean = Level(jets(), {"x": np.array([1.0, 2, 3])}, passed)
    dirty = Level(
        jets(pt=(2, garbage), eta=(2, garbage)), {"x": np.array([1, garbage, 3.0])}, passed
    )
    assert Events(reco=dirty).checksum() == Events(reco=clean).checksum()


def test_garbage_in_padding_leaves_no_trace():
    pt = np.array([[3, 2, np.nan], [5, -7, 9]])
    padded = Jets.from_padded(pt, pt / 10, pt / 10, mask=[[1, 1, 0], [1, 0, 0]])
    assert padded.counts.tolist() == [2, 1]
    assert padded.pt.tolist() == [3, 2, 5]
    assert Jets.from_padded([[3, 0]], [[1, np.nan]], [[1, 9]]).eta.tolist() == [1]


@pytest.mark.parametrize("value", [np.nan, np.inf, -999])
@pytest.mark.parametrize("column", ["pt", "eta", "phi"])
def test_a_bad_constituent_is_named_by_column_and_row(column, value):
    with pytest.raises(InputError, match=rf"reco/{column} is .* in row 2"):
        Events(reco=Level(jets(**{column: (4, value)})))


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_feature_or_weight_is_named_by_column_and_row(value):
    column = np.array([1, value, 1])
    with pytest.raises(InputError, match=r"part/features/x is .* in row 1"):
        Events(part=Level(features={"x": column}))
    failed = Level(jets(), passed=np.zeros(3, bool))
    with pytest.raises(InputError, match=r"weights is .* in row 1"):
        Events(part=failed, weights=column)
    with pytest.raises(InputError, match=r"replicas/seed is .* in row 1"):
        Events(part=failed, replicas={"seed": np.stack([np.ones(3), column])})


def test_a_sentinel_marks_a_whole_row_or_none_of_it():
    level = Level.from_table({"pt": [300, -7], "eta": [1, -7]}, sentinel=-7)
    assert level.passed.tolist() == [True, False]
    with pytest.raises(InputError, match="eta is -7 in row 1"):
        Level.from_table({"pt": [300, 280], "eta": [1, -7]}, sentinel=-7)
    with pytest.raises(InputError, match="reco/features/m is -7 in row 0"):
        Events(reco=Level(features={"m": np.array([-7.0])}))


def test_empty_jets_make_fakes_and_misses_and_are_counted():
    events = Events(part=Level(jets((2, 0, 1, 0))), reco=Level(jets((1, 1, 0, 0))))
    assert events.census() == {"matched": 1, "fakes": 1, "misses": 1, "dropped": 1}


def test_a_match_index_out_of_range_is_unmatched():
    part, reco = Level(jets((1, 2, 3))), Level(jets((4, 5, 6)))
    events = Events.pair(part, reco, match=[-1, 1, 3])
    assert events.jets("part").counts.tolist() == [0, 2, 0, 1, 3]
    assert events.jets("reco").counts.tolist() == [4, 5, 6, 0, 0]
    with pytest.raises(InputError, match="more than once"):
        Events.pair(part, reco, match=[1, 1, 0])


def test_lengths_must_agree():
    with pytest.raises(InputError, match="counts add up to 3"):
        Jets(np.array([3]), np.ones(2), np.ones(2), np.ones(2))
    with pytest.raises(InputError, match="part has 3 rows and reco has 2"):
        Events(Level(jets()), Level(jets((1, 1))))


def test_slices_concatenate_to_the_whole(zjets):
    joined = Events.concatenate([zjets[:7], zjets[7:7], zjets[7:50]])
    assert joined.checksum() == zjets[:50].checksum() != zjets[1:51].checksum()
