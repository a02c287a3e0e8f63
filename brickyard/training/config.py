"""From a preset or a file, and the command line's changes to it, to checked settings."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pydantic
import tomli_w

from brickyard.core.errors import BadInput, check_format, unknown
from brickyard.core.settings import Settings

FORMAT = 1
DEFAULT_PRESET = "breakout"
LIMITS = ("steps", "episodes", "minutes")
MAX_REQUEST_SAMPLES = 2**18

_PACKAGE = Path(__file__).resolve().parents[1]
_PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel or clone


def presets() -> dict[str, str]:
    """Each preset's name and the first line of its file."""
    files = sorted(_PRESETS.glob("*.toml"))
    return {file.stem: file.read_text("utf-8").partition("\n")[0].removeprefix("# ") for file in files}


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tables.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def dotted(settings: Settings) -> dict[str, Any]:
    return dict(flatten(asdict(settings)))


def parse_assignment(text: str) -> tuple[str, Any]:
    """`key=value`, where the value is TOML or else a bare string."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise BadInput(f"--set takes key=value, not {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def load_settings(source: str | Path, changes: Mapping[str, Any]) -> Settings:
    """`source` is a preset's name or a file. A limit among `changes` replaces all the limits of the source."""
    values = _read(_locate(str(source)))
    if any(limit in changes for limit in LIMITS):
        values = {key: value for key, value in values.items() if key not in (*LIMITS, "stop_at_score")}
    return validate({**values, **changes})


def to_toml(settings: Settings) -> str:
    tables = asdict(settings, dict_factory=lambda items: {key: value for key, value in items if value is not None})
    return tomli_w.dumps({"format": FORMAT, **tables})


def _locate(source: str) -> Path:
    if source in presets():
        return _PRESETS / f"{source}.toml"
    if Path(source).is_file() or Path(source).suffix or "/" in source:
        return Path(source)
    raise unknown("preset", source, presets())


def _read(path: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from error
    check_format(path, tables.pop("format", FORMAT), FORMAT)
    return dict(flatten(tables))


def validate(values: Mapping[str, Any]) -> Settings:
    defaults = dotted(Settings())
    tables: dict[str, Any] = {}
    for key, value in values.items():
        if key not in defaults:
            misplaced = [known for known in defaults if known.split(".")[-1] == key.split(".")[-1]]
            raise unknown("setting", key, misplaced or defaults)
        if isinstance(value, bool) and not isinstance(defaults[key], bool):  # pydantic would take it for 0 or 1
            raise BadInput(f"{key} = {str(value).lower()}: this setting is not a switch")
        section, _, name = key.rpartition(".")
        (tables.setdefault(section, {}) if section else tables)[name] = value
    try:
        settings = pydantic.TypeAdapter(Settings).validate_python(tables)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        raise BadInput(f"{key} = {first['input']!r}: {first['msg'].removeprefix('Input ')}") from error
    _check_together(settings)
    return settings


def _check_together(settings: Settings) -> None:
    replay, learner = settings.replay, settings.learner
    if replay.warmup_steps > replay.capacity:
        raise BadInput(f"replay.warmup_steps ({replay.warmup_steps:,}) is above replay.capacity ({replay.capacity:,})")
    if replay.capacity < (least := settings.longest_chunk_steps * replay.shards):
        raise BadInput(
            f"replay.capacity ({replay.capacity:,}) must hold a chunk in each shard: "
            f"(actors.chunk_steps + algorithm.n_step) x replay.shards = {least:,}"
        )
    if learner.batch_size * learner.batches_per_request > MAX_REQUEST_SAMPLES:
        raise BadInput(f"learner.batch_size x learner.batches_per_request must be at most {MAX_REQUEST_SAMPLES:,}")
    if not all(1 <= width <= 16_384 for width in settings.network.mlp_widths):
        raise BadInput(f"network.mlp_widths = {list(settings.network.mlp_widths)}: each should be from 1 to 16,384")
