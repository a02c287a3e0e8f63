"""Writes settings.md from the settings' own descriptions: `python docs/make_settings.py`."""

import json
from collections.abc import Container, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from brickyard.algorithms.registry import BUILT_IN
from brickyard.core.settings import AlgorithmSection, AlgorithmSettings, Settings

PAGE = Path(__file__).with_name("settings.md")
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
HEAD = """\
# Settings

A setting goes in a TOML file (`[replay]`, then `capacity = 1e6`) or on the command line (`--set replay.capacity=1e6`).
What a file leaves out has the default below. The presets in `configs/` are such files, and
`brickyard train PRESET --dry-run` prints one with every value filled in. [usage.md](usage.md#config-files) says how a
file extends another.

Each algorithm has keys of its own, listed last. Another algorithm's key is refused. A file may still extend a preset
and change the algorithm: the preset's keys that the new one lacks are dropped.

`docs/make_settings.py` writes this page.
"""


TABLE = "| Key | Default | Allowed | Meaning |\n| --- | --- | --- | --- |\n"


def rows(section: Any, prefix: str = "", skipped: Container[str] = ()) -> Iterator[str]:
    for field in fields(section):
        value = getattr(section, field.name)
        if field.name in skipped:
            continue
        if isinstance(value, AlgorithmSection):
            value = AlgorithmSettings()
        if is_dataclass(value):
            yield from rows(value, f"{field.name}.")
            continue
        allowed = [f"{sign} {field.metadata[key]:,.0f}" for key, sign in BOUNDS.items() if key in field.metadata]
        if get_origin(field.type) is Literal:
            allowed = [f"`{choice}`" for choice in get_args(field.type)]
        default = "unset" if value is None else f"`{json.dumps(value)}`"
        yield f"| `{prefix}{field.name}` | {default} | {', '.join(allowed)} | {field.metadata['description']} |\n"


def page() -> str:
    tables = {"Every run": rows(Settings())}
    for name, algorithm in BUILT_IN.items():
        tables[f"`{name}`"] = rows(algorithm.settings_class(), "algorithm.", vars(AlgorithmSettings()))
    return HEAD + "".join(f"\n## {title}\n\n{TABLE}{''.join(table)}" for title, table in tables.items())


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
