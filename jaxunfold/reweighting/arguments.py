"""What `omnifold` and `ibu` accept: an optional config, the samples and changes of settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from ml_collections import ConfigDict

from jaxunfold.analysis.result import Result
from jaxunfold.config.loading import ConfigLike, validate
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.config.schema import Config, Data
from jaxunfold.data import reading
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError
from jaxunfold.reweighting import systematics
from jaxunfold.reweighting.systematics import Families

_IN_MEMORY = "in memory"


def settings(config: ConfigLike | None = None, **changes: Any) -> ReweightingConfig:
    """Validated settings. A change that is a dict updates a group: `replicas={"seeds": 1}`."""
    values = validate("heavy_ion" if config is None else config, ReweightingConfig).model_dump()
    for key, value in changes.items():
        is_group = isinstance(value, Mapping) and isinstance(values.get(key), dict)
        is_list = isinstance(value, str) and isinstance(values.get(key), tuple)
        values[key] = values[key] | dict(value) if is_group else (value,) if is_list else value
    return validate(ConfigDict(values), ReweightingConfig)


class Inputs(NamedTuple):
    """The samples of one measurement. As results, they compute each observable once."""

    simulation: Result
    measured: Result
    background: Result | None
    variations: Families

    @classmethod
    def of(
        cls,
        data: Data,
        simulation: Events,
        measured: Events,
        background: Events | None = None,
        variations: Mapping[str, Any] | None = None,
    ) -> Self:
        """A background or variations that are not given come from the files that `data` names."""
        if background is None and data.background is not None:
            background = reading.read(data.background, ("reco",))
        if not isinstance(background, Events | None):
            raise InputError("give the background as Events. jaxunfold.read opens a file.")
        if variations is None:
            families = systematics.from_entries(
                data.variations, simulation, background, reading.read
            )
        else:
            families = systematics.from_objects(variations, simulation, background)
        subtracted = None if background is None else Result.from_events(background)
        paired, observed = Result.from_events(simulation), Result.from_events(measured)
        return cls(paired, observed, subtracted, families)

    def varied(self, simulation: Events, background: Events | None) -> "Inputs":
        subtracted = None if background is None else Result.from_events(background)
        return Inputs(Result.from_events(simulation), self.measured, subtracted, {})

    def checksums(self) -> dict[str, str]:
        """Keyed like `config.data`."""
        found = {k: v.checksum() for k, v in self._asdict().items() if isinstance(v, Events)}
        if self.variations:
            found["variations"] = systematics.checksum(self.variations)
        return found


def for_call(
    config: ConfigLike | None, method: str, changes: Mapping[str, Any], *samples: Any
) -> tuple[ReweightingConfig, Inputs]:
    """The settings of a Python call, whose samples are not the files that the config names."""
    checked = settings(config, **{**changes, "method": method})
    inputs = Inputs.of(checked.data, *samples)
    data = Data(
        simulation=_IN_MEMORY,
        measured=_IN_MEMORY,
        background=inputs.background and _IN_MEMORY,  # type: ignore[arg-type]
        variations=tuple(f"{name}={_IN_MEMORY}" for name in inputs.variations),
    )
    return checked.model_copy(update={"data": data}), inputs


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
