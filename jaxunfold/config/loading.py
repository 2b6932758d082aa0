"""From a preset, a config file or command-line flags to validated settings."""

import difflib
import importlib
import inspect
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from pydantic import ValidationError

from jaxunfold.config.schema import Config
from jaxunfold.errors import InputError, located

# Each method's METHOD_presets module has `preset(name, size, network) -> Config`.
PRESETS = {"top": "generative", "zjets": "generative", "heavy_ion": "reweighting"}
METHODS = ("generative",)
SIZES = ("quick", "medium", "large", "paper")
NETWORKS = ("transformer", "lgatr", "lgatr_slim")

type ConfigLike = str | ConfigDict | Config


def get_config(spec: str) -> ConfigDict:
    """An editable config from a preset or a file, with words after a colon: `top:paper`."""
    name, words = spec.rsplit(":", 1) if ":" in Path(spec).name else (spec, "")
    if name in PRESETS:
        size, network, method = _choose(words)
        module = importlib.import_module(f"{__package__}.{method or PRESETS[name]}_presets")
        # The schema checks the types, and lets a file name give way to a list of them.
        return ConfigDict(module.preset(name, size, network).model_dump(), type_safe=False).lock()
    if not Path(name).is_file():
        raise InputError(
            f"config {name}: no such file. Give a config file or one of {', '.join(PRESETS)}."
        )
    with located(f"config {name}"):
        try:
            build = runpy.run_path(name).get("get_config")
            if build is None:
                raise InputError("it has no get_config(). Start from a copy of configs/top.py.")
            config = build(words) if words or _needs_words(build) else build()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{type(error).__name__}: {error}") from None
        if not isinstance(config, ConfigDict):
            raise InputError("get_config() must return the ConfigDict.")
    return config


def _needs_words(build: Any) -> bool:
    return any(p.default is p.empty for p in inspect.signature(build).parameters.values())


def _choose(words: str) -> tuple[str, str | None, str | None]:
    """The size, and the network and the method if they are named."""
    given = {word.strip().lower() for word in words.split(",")} - {""}
    kinds = [given & set(kind) for kind in (SIZES, NETWORKS, METHODS)]
    if given.difference(*kinds) or max(map(len, kinds)) > 1:
        raise InputError(
            f"cannot use ':{words}'. Choose one size ({', '.join(SIZES)}) "
            f"and one network ({', '.join(NETWORKS)}); heavy_ion also takes 'generative'."
        )
    size, network, method = (next(iter(kind), None) for kind in kinds)
    return size or SIZES[0], network, method


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        is_branch = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return flat


def apply_flags(config: ConfigDict, flags: Sequence[str]) -> ConfigDict:
    """A copy with each `--config.KEY=VALUE` set. Values stay text until `validate` types them."""
    settings = config.to_dict()
    known = flatten(settings)
    words = iter(flags)
    for flag in words:
        if not flag.startswith("--config."):
            raise InputError(f"unknown argument {flag}. Settings are given as --config.KEY=VALUE.")
        key, equals, given = flag.removeprefix("--config.").partition("=")
        if key not in known:
            closest = difflib.get_close_matches(key, known, n=3, cutoff=0)
            raise InputError(f"there is no config key {key}. Closest: {', '.join(closest)}.")
        text = given if equals else next(words, None)
        if text is None:
            raise InputError(f"{flag} needs a value: {flag}=VALUE.")
        *parents, leaf = key.split(".")
        branch = settings
        for parent in parents:
            branch = branch[parent]
        branch[leaf] = _flag_value(text, known[key])
    return ConfigDict(settings)


def _flag_value(text: str, current: object) -> object:
    if isinstance(current, tuple | list):
        items = (item.strip(" '\"") for item in text.strip("()[] ").split(","))
        return tuple(item for item in items if item)
    return None if text.lower() in ("", "none") else text


def validate[Schema: Config](config: ConfigLike, schema: type[Schema]) -> Schema:
    """The frozen settings that the core works with."""
    if isinstance(config, str):
        config = get_config(config)
    settings = config.model_dump() if isinstance(config, Config) else config.to_dict()
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        value = "" if isinstance(problem["input"], dict) else f" = {problem['input']!r}"
        reason = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"config{'.' * bool(key)}{key}{value}: {reason}") from None
