"""Writes settings.md from the settings' own descriptions: `python docs/make_settings.py`."""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from brickyard.core.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
HEAD = """\
# Settings

A setting goes in a TOML file (`[replay]`, then `capacity = 1e6`) or on the command line (`--set replay.capacity=1e6`).
What a file leaves out has the default below. The presets in `configs/` are such files, and
`brickyard train PRESET --dry-run` prints one with every value filled in. [usage.md](usage.md#config-files) says how a
file extends another.

`docs/make_settings.py` writes this page.

| Key | Default | Allowed | Meaning |
| --- | --- | --- | --- |
"""


def rows(section: Any, prefix: str = "") -> Iterator[str]:
    for field in fields(section):
        value = getattr(section, field.name)
        if is_dataclass(value):
            yield from rows(value, f"{field.name}.")
            continue
        allowed = [f"{sign} {field.metadata[key]:,.0f}" for key, sign in BOUNDS.items() if key in field.metadata]
        if get_origin(field.type) is Literal:
            allowed = [f"`{choice}`" for choice in get_args(field.type)]
        default = "unset" if value is None else f"`{json.dumps(value)}`"
        yield f"| `{prefix}{field.name}` | {default} | {', '.join(allowed)} | {field.metadata['description']} |\n"


def page() -> str:
    return HEAD + "".join(rows(Settings()))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
