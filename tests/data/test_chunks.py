from dataclasses import replace

import numpy as np
import pytest

from jaxunfold.data import chunks
from jaxunfold.data.chunks import Chunked, scattered
from jaxunfold.data.eventfile import write


@pytest.mark.parametrize("total", [1, 2, 10, 144, 1000, 4096, 30_030])
def test_scattering_is_a_permutation(total):
    assert sorted(scattered(np.arange(total), total)) == list(range(total))


def test_a_split_is_fair_to_a_sorted_and_to_an_alternating_file():
    rows = np.flatnonzero(scattered(np.arange(100_000), 100_000) < 5000)
    np.testing.assert_allclose(np.bincount(rows // 10_000), 500, atol=5)
    for period in (2, 3, 4, 5):
        np.testing.assert_allclose(np.bincount(rows % period), 5000 / period, atol=5)


def test_chunks_of_a_file_give_what_the_whole_gives(tmp_path, monkeypatch, zjets):
    events = replace(zjets[:1000], weights=np.arange(1000.0))
    write(tmp_path / "events.h5", events)
    whole = Chunked.of(events)
    summary, (_, rows) = whole.summary, whole.split(130)[1].whole()
    monkeypatch.setattr(chunks, "MOST_VALUES", 10_000)
    monkeypatch.setattr(chunks, "_ROWS_A_READ", 77)
    for source in (tmp_path / "events.h5", events):
        sample = Chunked.of(source)
        assert max(len(chunk) for chunk, _ in sample) == 77
        assert sample.summary == summary
        (_, kept_rows), (held, held_rows) = (part.whole() for part in sample.split(130))
        assert held_rows.tolist() == rows.tolist() == held.weights.tolist()
        assert len(held) == 130
        assert sorted([*kept_rows, *held_rows]) == list(range(1000))
    assert Chunked.of(replace(events, weights=events.weights[::-1])).summary != summary


@pytest.mark.parametrize(("most", "reads"), [(10**6, 1), (1000, 2)])
def test_only_a_small_sample_stays_in_memory(monkeypatch, zjets, most, reads):
    monkeypatch.setattr(chunks, "MOST_VALUES", most)
    calls = []
    sample = Chunked(lambda: calls.append(1) or [(zjets[:50], np.arange(50))] * 3)
    assert len(list(sample)) == len(list(sample)) == 3
    assert len(calls) == reads
