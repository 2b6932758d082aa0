"""What `omnifold` and `ibu` accept: an optional config, two samples and changes of settings."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxunfold.config.loading import ConfigLike, validate
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.config.schema import Config, Data
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError


def settings(config: ConfigLike | None = None, **changes: Any) -> ReweightingConfig:
    """Validated settings. A change that is a dict updates a group: `replicas={"seeds": 1}`."""
    values = validate("heavy_ion" if config is None else config, ReweightingConfig).model_dump()
    for key, value in changes.items():
        is_group = isinstance(value, Mapping) and isinstance(values.get(key), dict)
        is_list = isinstance(value, str) and isinstance(values.get(key), tuple)
        values[key] = values[key] | dict(value) if is_group else (value,) if is_list else value
    checked = validate(ConfigDict(values), ReweightingConfig)
    if checked.data.background is not None:
        raise InputError(
            "config.data.background: background subtraction is not supported. Leave it unset, "
            "and add the background to the measured events with negative weights."
        )
    return checked


def for_call(
    config: ConfigLike | None, method: str, changes: Mapping[str, Any]
) -> ReweightingConfig:
    """The settings of a Python call, whose samples are not the files that the config names."""
    checked = settings(config, **{**changes, "method": method})
    return checked.model_copy(update={"data": Data(simulation="in memory", measured="in memory")})


def ordered(config: Any, simulation: Any, measured: Any) -> tuple[Any, Events, Events]:
    """The three leading arguments, whether or not the config was left out."""
    if isinstance(config, Events):
        config, simulation, measured = None, config, simulation if measured is None else measured
    known = config is None or isinstance(config, str | ConfigDict | Config)
    if not (known and isinstance(simulation, Events) and isinstance(measured, Events)):
        raise InputError(
            "give ([config,] simulation, measured), with both samples as Events. "
            "jaxunfold.read opens a file, and jaxunfold.omnifold_arrays takes plain arrays."
        )
    return config, simulation, measured
