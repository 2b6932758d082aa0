import h5py
import numpy as np
import pytest

from jaxunfold import Events, InputError, Jets, Level, read
from jaxunfold.data.eventfile import read_chunks, write, write_chunks


def random_events(seed, size=23, **more):
    rng = np.random.default_rng(seed)

    def level():
        counts = rng.integers(0, 4, size)
        jets = Jets(counts, *rng.uniform(0.1, 3, (3, counts.sum())))
        return Level(jets, {"p_T [GeV] $": rng.normal(size=size)}, rng.random(size) < 0.8)

    replicas = {"seed": rng.normal(size=(3, size))}
    source = rng.integers(0, 9, size)
    return Events(level(), level(), rng.normal(size=size), 0.8, source, replicas, **more)


@pytest.mark.parametrize("seed", range(5))
def test_round_trip_whole_and_in_chunks(tmp_path, seed):
    members = tuple(random_events(100 + k, 4) for k in range(11))
    events = random_events(
        seed, variations={"mc": members}, extras={"a/b": np.eye(2)}, metadata={"note": "Δ"}
    )
    write(tmp_path / "a.h5", events)
    back = read(tmp_path / "a.h5")
    assert back.checksum() == events.checksum()
    assert [m.checksum() for m in back.variations["mc"]] == [m.checksum() for m in members]
    assert back.metadata == {"note": "Δ"}
    np.testing.assert_array_equal(back.extras["a/b"], np.eye(2))
    write_chunks(tmp_path / "b.h5", read_chunks(tmp_path / "a.h5", 1 + 2 * seed))
    assert read(tmp_path / "b.h5").checksum() == events.checksum()


def minimal_file(path, attrs=(), **changes):
    columns = {
        "reco/counts": [2, 1],
        "reco/pt": [3, 2, 1],
        "reco/eta": [0.0] * 3,
        "reco/phi": [0] * 3,
    }
    with h5py.File(path, "w") as file:
        header = {"format": "jaxunfold-events", "version": 1, "radius": 0.4, **dict(attrs)}
        file.attrs.update({key: value for key, value in header.items() if value is not None})
        for name, values in (columns | changes).items():
            if values is not None:
                file[name] = values
    return path


def test_other_writers_types_give_the_same_events(tmp_path):
    attrs = {"format": np.bytes_("jaxunfold-events"), "version": [1], "radius": [0.4]}
    columns = {"reco/counts": np.uint8([2, 1]), "reco/passed": [1, 1], "weights": [1, 1]}
    other = read(minimal_file(tmp_path / "b.h5", attrs, **columns))
    assert other.checksum() == read(minimal_file(tmp_path / "a.h5")).checksum()


@pytest.mark.parametrize(
    ("attrs", "changes", "message"),
    [
        ({"version": 2}, {}, "Upgrade"),
        ({"format": None}, {}, "'format' is missing"),
        ({"radius": "wide"}, {}, "radius"),
        ({}, {"reco/eta": None}, "reco/eta is missing"),
        ({}, {"reco/counts": [2, 2]}, "counts add up to"),
        ({}, {"reco/counts": [1, 1]}, "counts add up to"),
        ({}, {"reco/counts": [4, -1]}, "counts"),
        ({}, {"reco/counts": [b"2", b"1"]}, "counts"),
        ({}, {"weights": [1.0]}, "one value for each event"),
        ({}, {"Weight": [1.0, 2.0]}, "Rename it to 'weights'"),
        ({}, {"reco/pt": [3, 2, np.nan]}, "reco/pt is nan in row 1"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(tmp_path, attrs, changes, message):
    path = minimal_file(tmp_path / "bad.h5", attrs, **changes)
    for attempt in (lambda: read(path), lambda: list(read_chunks(path, 1))):
        with pytest.raises(InputError, match=rf"bad\.h5: .*{message}"):
            attempt()


def test_missing_and_truncated_files(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "none.h5")
    path = minimal_file(tmp_path / "cut.h5")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"cut\.h5: cannot be read"):
        read(path)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def chunks():
        yield random_events(1)
        raise InputError("stop")

    write(tmp_path / "a.h5", random_events(0))
    with pytest.raises(InputError):
        write_chunks(tmp_path / "a.h5", chunks())
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]
    assert read(tmp_path / "a.h5").checksum() == random_events(0).checksum()
