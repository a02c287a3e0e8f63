"""Reading a preset or a config file, applying the command line's changes, and checking the resulting settings."""

import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, fields, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import pydantic
import tomli_w

from brickyard.core.errors import BadInput, unknown
from brickyard.core.settings import OPTIONAL_KEYS, TORSOS, AlgorithmSection, EnvSettings, Settings
from brickyard.runs import migrations

OPTIONAL = f"algorithm.{OPTIONAL_KEYS}"
MOST_BYTES, MOST_DEPTH = 2**22, 32  # of a file, and of tables and lists within each other
MOST_LAYERS, MOST_WEIGHTS = 1000, 10**9  # of an MLP
TOO_DEEP = f"the settings are nested more than {MOST_DEPTH} deep"
DEFAULT_PRESET = "breakout"
LIMITS = ("steps", "episodes", "updates", "minutes")
SCORE_LIMITS = ("stop_at_score", "stop_when_solved")
FREE_TABLES = ("env.kwargs", "algorithm.options", "evaluation.env.kwargs")
FREE_PREFIXES = tuple(f"{table}." for table in (*FREE_TABLES, "agents.policies"))  # which may also be a word
LITERAL_DOT = "\N{ONE DOT LEADER}"
LISTS_OF_NAMES = ("env.files", "env.wrappers", "metrics.info_keys")
SHORTHANDS = {"env": "env.id", "actors": "actors.count", "device": "learner.device"}
Kind = Literal["pixels", "vectors"]
Config = dict[Kind | None, Settings]  # for each kind of observation; None is for before the kind is known
Parsed = TypeVar("Parsed")

_PRESETS = Path(__file__).parents[1] / "configs"


def presets() -> dict[str, str]:
    """Return each preset's summary, which is the first line of its file, by the preset's name."""
    files = sorted(_PRESETS.glob("[!_]*.toml"))
    return {file.stem: file.read_text("utf-8").partition("\n")[0].removeprefix("# ") for file in files}


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values in nested tables with their dotted keys.

    Within the `FREE_TABLES` the keys are the user's own, so a dot in one is escaped, and an empty table is a value.
    """
    free = prefix.startswith(FREE_PREFIXES)
    if not prefix:
        _check_depth(tables)
    for key, value in tables.items():
        if not isinstance(key, str):
            raise BadInput(f"the keys of {prefix.removesuffix('.') or 'settings'} must be text, and {key!r} is not")
        path = prefix + (key.replace(".", LITERAL_DOT) if free else key)
        if isinstance(value, Mapping) and (value or not path.startswith(FREE_PREFIXES)):
            yield from flatten(value, f"{path}.")
        else:
            yield path, value


def _check_depth(value: Any, depth: int = 0) -> None:
    if depth > MOST_DEPTH:
        raise BadInput(TOO_DEEP)
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check_depth(inner, depth + 1 + str(key).count("."))


def dotted(settings: Settings) -> dict[str, Any]:
    return dict(flatten(asdict(settings)))


def has_a_say(values: Mapping[str, Any], key: str) -> bool:
    """Return whether these dotted settings can be compared with others on `key`.

    They cannot if `key` is a setting that only another algorithm has.
    """
    return key in values or key.rpartition(".")[0] != "algorithm"


def parse_assignment(text: str) -> tuple[str, Any]:
    """Parse `key=value` into its key and value. A value that is not valid TOML is taken as a string."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise BadInput(f"--set takes key=value, not {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
    except RecursionError:
        raise BadInput(f"{key}: {TOO_DEEP}") from None


def from_options(**options: Any) -> dict[str, Any]:
    """Return the values of the options that were given, by the dotted keys of the settings that they stand for."""
    return {SHORTHANDS.get(name, name): value for name, value in options.items() if value is not None}


def as_a_protocol(changes: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Return the changes with which `what` plays a finished policy. Those of `env` become its `evaluation.env`."""
    if other := next((key for key in changes if key != "seed" and not key.startswith(("env.", "evaluation."))), None):
        raise BadInput(f"{what} can change only `env` and `evaluation` settings, and not {other}")
    return {f"evaluation.{key}" if key.startswith("env.") else key: value for key, value in changes.items()}


def read_config(source: str | Path, changes: Mapping[str, Any]) -> Config:
    """Read a preset or a file, apply `changes`, and return the checked settings for each kind of observation.

    A limit among `changes` replaces all the limits of the source.
    """
    dropped = (*LIMITS, *SCORE_LIMITS) if any(limit in changes for limit in LIMITS) else ()
    return {
        kind: validate(_overlaid({key: value for key, value in values.items() if key not in dropped}, changes))
        for kind, values in _read(_locate(str(source), Path()), ()).items()
    }


def load_settings(source: str | Path, changes: Mapping[str, Any], kind: Kind | None = None) -> Settings:
    return read_config(source, changes)[kind]


def to_toml(settings: Settings) -> str:
    def without_none(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in items if value is not None}

    tables = asdict(settings, dict_factory=without_none)
    return tomli_w.dumps(
        {"format": migrations.CONFIG_FORMAT, **tables, "algorithm": without_none(tables["algorithm"].items())}
    )


def _locate(source: str, beside: Path) -> Path:
    if source in presets():
        return _PRESETS / f"{source}.toml"
    if (beside / source).is_file() or Path(source).suffix or "/" in source:
        return beside / source
    raise unknown("preset", source, presets())


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[Kind | None, dict[str, Any]]:
    """Return a config file's dotted settings for each kind of observation.

    The file's own settings override those that it extends, and its `for_pixels` or `for_vectors` table overrides both.
    """
    if path.resolve() in extended_by:
        raise BadInput(f"{path} extends itself")
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise BadInput(f"{path} has {size:,} bytes, and a config may have 4 MiB; keep data in files (env.files)")
        tables = tomllib.loads(text := path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except RecursionError:
        raise BadInput(f"{path}: {TOO_DEEP}") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        problem = str(error).replace("end of document", f"line {len(text.splitlines())}, the last")
        raise BadInput(f"{path} is not valid TOML: {problem}") from error
    tables = migrations.config(tables, path)
    parent = tables.pop("extends", None)
    inherited = {} if parent is None else _read(_locate(str(parent), path.parent), (*extended_by, path.resolve()))
    by_kind: dict[Kind | None, Any] = {None: {}} | {kind: tables.pop(f"for_{kind}", {}) for kind in get_args(Kind)}
    for kind, table in by_kind.items():
        if not isinstance(table, dict):
            raise BadInput(f"for_{kind} in {path} must be a table of settings")
    return {kind: _overlaid(inherited.get(kind, {}), tables, table) for kind, table in by_kind.items()}


def _overlaid(below: dict[str, Any], *layers: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dotted settings `below`, overridden by the layers.

    If the layers name another algorithm, the old algorithm's keys are marked as optional, so that they are dropped if
    the new algorithm lacks them.
    """
    above = {key: value for layer in layers for key, value in flatten(layer)}
    optional = set(below.get(OPTIONAL, ()))
    if above.get("algorithm.name", name := below.get("algorithm.name", "dqn")) != name:
        optional |= {key.split(".")[1] for key in below if key.startswith("algorithm.")}
    optional -= {key.split(".")[1] for key in above if key.startswith("algorithm.")}
    return below | {OPTIONAL: sorted(optional)} | above


def validate(values: Mapping[str, Any]) -> Settings:
    """Check each dotted value by itself, and return the `Settings`.

    The `algorithm` section is left to `with_algorithm_defaults`, because checking it means importing the algorithm.
    """
    defaults = dotted(Settings())
    tables: dict[str, Any] = {}
    for key, value in values.items():
        if key in FREE_TABLES:
            raise BadInput(f"{key} is a table: set {key}.NAME")
        as_env = key.removeprefix("evaluation.") if key.startswith("evaluation.env.") else key
        if not key.startswith(("algorithm.", *FREE_PREFIXES)):
            _check_key(as_env, value, defaults)
        if as_env in LISTS_OF_NAMES and isinstance(value, str):  # one name, or a list whose quotes a shell removed
            value = [name.strip() for name in value.removeprefix("[").removesuffix("]").split(",") if name.strip()]
        *sections, name = (part.replace(LITERAL_DOT, ".") for part in key.split("."))
        table = tables
        for section in sections:
            if not isinstance(table := table.setdefault(section, {}), dict):
                raise BadInput(f"{key}: {section} is set to a value already, so it cannot be a table too")
        table[name] = dict(value) if isinstance(value, Mapping) else value
    algorithm = AlgorithmSection.from_table(tables.get("algorithm", {}))
    algorithm["name"] = str(algorithm.name)
    settings = _parse(Settings, tables | {"algorithm": algorithm})
    _check_names(settings)
    if variant := settings.evaluation.env:
        _check_names(replace(settings, env=_parse(EnvSettings, variant, "evaluation.env.")))
    return settings


def with_algorithm_defaults(settings: Settings) -> Settings:
    """Check the `algorithm` section against the algorithm's own class of settings, and fill it in."""
    from brickyard.algorithms.registry import find_algorithm  # torch takes seconds

    given = settings.algorithm
    algorithm = find_algorithm(given.name)
    own = {field.name for field in fields(algorithm.settings_class)}
    if stranger := next((key for key in given if key not in own | given.optional), None):
        raise unknown(f"setting of {given.name}:", f"algorithm.{stranger}", _algorithm_keys([algorithm]))
    values = {key: value for key, value in given.items() if key in own}
    section = AlgorithmSection(asdict(_parse(algorithm.settings_class, values, "algorithm.")))
    for key, value in values.items():
        _check_switch(f"algorithm.{key}", value, getattr(algorithm.settings_class, key, None))
    _check_storable(resolved := replace(settings, algorithm=section))
    return resolved


def _parse(section: type[Parsed], values: dict[str, Any], prefix: str = "") -> Parsed:
    try:
        return _validator(section).validate_python(values)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(part for part in first["loc"][: 1 if prefix else 2] if isinstance(part, str))
        raise BadInput(f"{key} = {first['input']!r}: {first['msg'].removeprefix('Input ')}") from error


@cache
def _validator(section: type) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(section)


def _algorithm_keys(algorithms: Iterable[Any]) -> list[str]:
    return [f"algorithm.{field.name}" for algorithm in algorithms for field in fields(algorithm.settings_class)]


def _check_key(key: str, value: Any, defaults: dict[str, Any]) -> None:
    if key == "evaluation.env":
        raise BadInput("evaluation.env is a table: set evaluation.env.id, or another key of `env`")
    if key not in defaults:
        from brickyard.algorithms.registry import BUILT_IN  # only for the hint

        keys = [*defaults, *FREE_TABLES, *_algorithm_keys(BUILT_IN.values())]
        raise unknown("setting", key, [known for known in keys if known.split(".")[-1] == key.split(".")[-1]] or keys)
    _check_switch(key, value, defaults[key])


def _check_switch(key: str, value: Any, default: Any) -> None:
    """Refuse `true` or `false` for a number, which pydantic would take for 1 or 0."""
    if isinstance(value, bool) and not isinstance(default, bool) and default != "auto":
        raise BadInput(f"{key} = {str(value).lower()}: this setting is not a switch")


def _check_names(settings: Settings) -> None:
    if (torso := settings.network.torso) not in TORSOS and ":" not in torso:
        raise BadInput(f"network.torso = {torso!r}: should be {', '.join(TORSOS)}, or your own module:object")
    if not all(isinstance(wrapper, str) or "name" in wrapper for wrapper in settings.env.wrappers):
        raise BadInput("a table in env.wrappers needs a name")
    if not all(1 <= width <= 16_384 for width in settings.network.mlp_widths):
        raise BadInput(f"network.mlp_widths = {list(settings.network.mlp_widths)}: each should be from 1 to 16,384")
    widths = settings.network.mlp_widths
    if (weights := sum(a * b for a, b in pairwise(widths))) > MOST_WEIGHTS or len(widths) > MOST_LAYERS:
        raise BadInput(
            f"network.mlp_widths makes {len(widths):,} layers with {weights:,} weights; "
            f"the most are {MOST_LAYERS:,} and {MOST_WEIGHTS:,}"
        )
    _check_storable(settings)


def _check_storable(settings: Settings) -> None:
    """Refuse settings that could not be written to `config.toml` and a policy file, and read back."""
    try:
        text, _ = (
            to_toml(settings),
            json.dumps([settings.evaluation.env, settings.env.kwargs, settings.env.wrappers, settings.algorithm]),
        )
    except TypeError as error:
        raise BadInput(f"arguments must be numbers, text, switches, lists or tables: {error}") from error
    if len(text.encode()) > MOST_BYTES:
        raise BadInput(
            "the settings come to more than the 4 MiB that a config may have; keep data in files (env.files)"
        )
