import gzip

import numpy as np
import pytest

from jaxunfold import InputError, read
from jaxunfold.data import labels
from jaxunfold.data.samples import sample_path
from jaxunfold.physics.observables import STANDARD

CLEAN = "pt,m_sd,weight\n1300.5,20.25,1\n250,0.125,-2\n410,31,0.5\n"
AS_SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "aligned": "   pt  m_sd weight\n1300.5 20.25   1\n  250  0.125  -2 \n  410 31 0.5",
    "byte-order mark": "\ufeff" + CLEAN,
    "title": 'Run 3, "PbPb, 2024\n\n' + CLEAN,
    "title of a spreadsheet": "Jets of 2024,,\n,,\n" + CLEAN + ",,\n",
    "comments": "# a, b, c\n" + CLEAN.replace("\n250", " # first\n\n  # 1,2,3\n250"),
    "commented labels": "# " + CLEAN.replace("\n", "\n# then, some, words\n", 1),
    "case and spaces": CLEAN.replace("pt,m_sd,weight", " Jet pT [GeV] , M SD (GeV), Event Weight"),
    "row of units": CLEAN.replace("weight\n", "weight\nGeV,GeV,-\n"),
    "MeV in a label": "pt,m_sd [MeV],w\n1300.5,20250,1\n250,125,-2\n410,31000,0.5\n",
    "quotes": "\n".join(",".join(f'"{c}"' for c in line.split(",")) for line in CLEAN.split()),
    "closing delimiters": CLEAN.replace("\n", ",\n"),
    "index and text": ",tag,pt,m_sd,w\n0,a#1,1300.5,20.25,1\n1,b c,250,.125,−2\n2,d,410,31,.5\n",
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_tables_as_people_save_them(tmp_path, read_both_ways, name):
    (tmp_path / "a.csv").write_text(AS_SAVED[name], newline="")
    events = read_both_ways(tmp_path / "a.csv", rows=2)
    features = {key: values.tolist() for key, values in events.reco.features.items()}
    assert features == {"pt": [1300.5, 250, 410], "m_sd": [20.25, 0.125, 31]}
    assert events.weights.tolist() == [1, -2, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("pt,m\n", "no rows of numbers"),
        ("1,2\n3,4\n", "label for each of the 2 columns"),
        ("pt,m\n1,2,3\n4,5,6\n", "label for each of the 3 columns"),
        (CLEAN + "1,2,3,4\n", "row 3 has more than the 3 values"),
        (CLEAN + "1,2", "weights is nan in row 3"),
        (CLEAN + "1,,3\n", "m_sd is nan in row 3"),
        (CLEAN + "#DIV/0!,2,3\n", "'pt' is '#DIV/0!' in row 3"),
        (CLEAN + "-7,2,3\n", "pt is -7 in row 3.*Mark all or none"),
        ("pt;m\n1,5;2\n1.234;3\n", "'pt' is '1.234' in row 1"),
        ("pt\tm\n1,234\t2\n", "'pt' is '1,234' in row 0"),
        ("pt,pT_jet\n1,2\n", "both read as reco/features/pt"),
        ("pt,wieght\n1,2\n", "cannot tell the event weight from 'wieght'"),
        ("pt,weight,weight_pileup\n1,2,3\n", "'weight', 'weight_pileup'. Map"),
        ("pt,m\n250000,1\n", "too high for GeV.*--unit MeV"),
    ],
)
def test_a_message_names_the_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=f"a.csv: .*{message}"):
        read(tmp_path / "a.csv")


def test_omnifold_hi_tables_pair_by_row_and_by_name(tmp_path, read_both_ways, same):
    expected = read(sample_path("heavy_ion"))[:30]
    header = (
        "pt_jet [GeV], eta_jet, phi_jet, m_jet [GeV], n_jet, z_DyG, th_DyG, kt_DyG [GeV], "
        "pt_SD [GeV], m_SD [GeV], z_SD, pt_RSD [GeV], n_RSD, tau1, tau2, tau3, tau4, tau5"
    )
    paths = {"part": tmp_path / "x_Generated.out", "reco": tmp_path / "x_Simulated.out"}
    for level, path in paths.items():
        rows = np.stack([expected.level(level).features[name] for name in STANDARD], axis=1)
        np.savetxt(path, np.nan_to_num(rows, nan=-7), "%.7g", header=header)
    assert not expected.part.passed.all()
    assert labels.STANDARD == STANDARD
    same(read_both_ways(rows=16, **paths), expected)
    same(read(tmp_path / "x_*.out"), expected)
    assert list(read(paths["part"]).levels()) == ["part"]

    paths["part"].write_text("".join(paths["part"].read_text().splitlines(True)[:-1]))
    with pytest.raises(InputError, match=r"Simulated.out: part has 29 rows and reco has 30"):
        read(**paths)


def test_varied_weights_and_gzip(tmp_path):
    with gzip.open(tmp_path / "a.csv.gz", "wt") as file:
        file.write("event,gen_pt,pt,weight,weight_scale_up\n7,1,2,3,4\n8,5,6,7,8\n")
    events = read(tmp_path / "a.csv.gz")
    assert events.part.features["pt"].tolist() == [1, 5]
    assert list(events.reco.features) == ["pt"]
    assert events.replicas["scale_up"].tolist() == [[4, 8]]
    factors = {"weights": ["weight", "weight_scale_up"]}
    events = read(tmp_path / "a.csv.gz", columns=factors)
    assert (events.weights.tolist(), events.replicas) == ([12, 56], {})
