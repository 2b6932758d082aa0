from pathlib import Path

import pytest

from jaxunfold import InputError, get_config
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import apply_flags, validate

CONFIGS = Path(__file__).parents[2] / "configs"


def settings(*flags, spec="top"):
    return validate(apply_flags(get_config(spec), flags), GenerativeConfig)


@pytest.mark.parametrize("words", ["", ":medium", ":paper,transformer", ":Transformer, paper"])
@pytest.mark.parametrize("name", ["top", "zjets"])
def test_a_file_and_its_bare_name_agree(name, words):
    assert settings(spec=f"{CONFIGS / name}.py{words}") == settings(spec=name + words)


def test_flags_take_the_type_of_their_key():
    config = settings(
        "--config.seed",
        "3",
        "--config.jet.schedule.learning_rate=1e-4",
        "--config.jet.core=none",
        "--config.enriched_inputs=False",
        "--config.data.measured=2024",
    )
    assert (config.seed, config.jet.schedule.learning_rate) == (3, 1e-4)
    assert (config.jet.core, config.enriched_inputs, config.data.measured) == (None, False, "2024")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.sed=1", "no config key sed. Closest: seed"),
        ("--config.seed=one", "config.seed = 'one'"),
        ("--config.jet.schedule.steps=0", "config.jet.schedule.steps"),
        ("--config.jet.network.heads=5", "multiple of heads"),
        ("--config.iterations=-2", "config.iterations"),
        ("--seed=1", "unknown argument"),
    ],
)
def test_a_wrong_flag_is_named(flag, message):
    with pytest.raises(InputError, match=message):
        settings(flag)


@pytest.mark.parametrize("spec", ["tpo", "top:huge", "top:quick,paper"])
def test_a_wrong_spec_lists_the_choices(spec):
    with pytest.raises(InputError, match=r"one of|Choose one"):
        get_config(spec)


def test_a_users_own_file(tmp_path):
    path = tmp_path / "mine.py"
    start = "\ufeffimport jaxunfold\r\ndef get_config():\r\n  c = jaxunfold.get_config('top')\r\n"
    path.write_text(start + "  c.seed = 7\r\n  return c\r\n", encoding="utf-8")
    assert settings(spec=str(path)).seed == 7
    path.write_text(start + "  c.sead = 7\r\n  return c\r\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"mine\.py.*sead"):
        get_config(str(path))
