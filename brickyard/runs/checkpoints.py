"""Writing and reading checkpoints. Each is a numbered folder of arrays and plain data, committed by one rename."""

import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from brickyard.core.data import Replayed
from brickyard.core.errors import BadInput
from brickyard.core.settings import Settings
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.runs import migrations
from brickyard.runs.metrics import Recent, Totals

MANIFEST, LEARNER, REFERENCE = "manifest.json", "learner.safetensors", "reference.bin"


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose checksums have been verified. Its large files are read only when they are asked for."""

    path: Path
    format: int
    totals: Totals
    log_sizes: dict[str, int]
    spaces: Spaces
    columns: list[Any]  # those that the policy adds to the stored steps
    fixed_settings: dict[str, Any]

    def learner_state(self) -> bytes:
        return migrations.learner_state((self.path / LEARNER).read_bytes(), self.format)

    def reference(self) -> np.ndarray:
        return np.fromfile(self.path / REFERENCE, self.spaces.dtype).reshape(self.spaces.frame_shape)

    def replay_pages(self, spec: RunSpec, shard: int) -> Iterator[bytes]:
        """Yield the saved replay pages for shard number `shard`. The run may have had another number of shards."""
        files, shards = sorted(self.path.glob("replay-*.msgpack")), spec.settings.replay.shards
        same_split = len(files) == shards
        for path in files[shard : shard + 1] if same_split else files:
            with path.open("rb") as file:
                for number, page in enumerate(msgpack.Unpacker(file, max_buffer_size=0)):
                    if same_split or number % shards == shard:
                        yield migrations.replay_page(page, self.format, spec)

    def check_fits(self, spec: RunSpec) -> None:
        """Raise `BadInput` if the spaces, a fixed setting or the policy's columns differ from the checkpoint's."""
        if spec.spaces != self.spaces:
            raise BadInput(f"the checkpoint is for {self.spaces}, but the environment now has {spec.spaces}")
        for key, now in _fixed_settings(spec.settings).items():
            if now != (was := self.fixed_settings.get(key, now)):  # a user's algorithm may have gained a setting
                raise BadInput(f"{key} cannot change within a run: it was {was!r}, and would be {now!r}")
        if (columns := _stored_columns(spec)) != self.columns:
            raise BadInput(
                f"the checkpoint's steps have the columns {self.columns}, and the policy now gives {columns}"
            )


def write_checkpoint(
    folder: Path,
    spec: RunSpec,
    totals: Totals,
    log_sizes: dict[str, int],
    learner_state: bytes,
    shards: Sequence[Iterable[bytes]],
) -> Path:
    """Write a new checkpoint, delete the oldest beyond `checkpoint.keep`, and return the new one's path.

    If writing fails, the folder is left as it was.
    """
    earlier = _numbered(folder)
    partial = folder / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        contents: dict[str, Iterable[bytes]] = {LEARNER: [learner_state], REFERENCE: [spec.reference.tobytes()]}
        if spec.settings.checkpoint.replay:
            contents |= {f"replay-{i:02}.msgpack": map(msgpack.packb, shard) for i, shard in enumerate(shards)}
        manifest = {
            "format": migrations.CHECKPOINT_FORMAT,
            "crc32": {name: _write(partial / name, pieces) for name, pieces in contents.items()},
            "totals": asdict(totals),
            "log_sizes": log_sizes,
            "spaces": asdict(spec.spaces),
            "columns": _stored_columns(spec),
            "fixed_settings": _fixed_settings(spec.settings),
        }
        _write(partial / MANIFEST, [json.dumps({**manifest, "own_crc32": _manifest_crc(manifest)}).encode()])
        _sync_folder(partial)
        path = partial.rename(folder / f"{int(earlier[-1].name) + 1 if earlier else 1:06}")
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    _sync_folder(folder)
    for old in [*earlier, path][: -spec.settings.checkpoint.keep]:
        shutil.rmtree(old.rename(partial))  # renamed first, so that a crash leaves no numbered half
    return path


def latest_checkpoint(folder: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    """Return the newest checkpoint that passes its checksums, or None if none was ever written."""
    paths = _numbered(folder)
    for path in reversed(paths):
        try:
            return _open(path)
        except BadInput:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            warn(f"checkpoint {path.name} is damaged ({error}); trying the one before")
    if paths:
        raise BadInput(f"every checkpoint in {folder} is damaged")
    return None


def _open(path: Path) -> Checkpoint:
    stored = json.loads((path / MANIFEST).read_bytes())
    manifest = migrations.manifest(stored, path)
    if stored.pop("own_crc32") != _manifest_crc(stored):
        raise ValueError(f"{MANIFEST} fails its checksum")
    for name, expected in manifest["crc32"].items():
        crc = 0
        with (path / name).open("rb") as file:
            while block := file.read(2**20):
                crc = zlib.crc32(block, crc)
        if crc != expected:
            raise ValueError(f"{name} fails its checksum")
    manifest["totals"]["recent_episodes"] = [Recent(*each) for each in manifest["totals"]["recent_episodes"]]
    totals, spaces = Totals(**manifest["totals"]), Spaces.from_json(manifest["spaces"])
    sizes, columns, fixed = (manifest[key] for key in ("log_sizes", "columns", "fixed_settings"))
    return Checkpoint(path, stored["format"], totals, sizes, spaces, columns, fixed)


def _manifest_crc(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest).encode())


def _fixed_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that cannot change in a resume, because the stored data depends on them."""
    from brickyard.algorithms.registry import find_algorithm  # torch takes seconds

    sections = {"algorithm": find_algorithm(settings.algorithm.name).settings_class(**settings.algorithm)}
    sections |= {name: section for name, section in vars(settings).items() if is_dataclass(section)}  # type: ignore[misc]
    fixed = {
        f"{name}.{field.name}": getattr(section, field.name)
        for name, section in sections.items()
        for field in fields(section)
        if field.metadata.get("fixed")
    }
    return json.loads(json.dumps(fixed))  # as a manifest holds them: lists for tuples


def _stored_columns(spec: RunSpec) -> list[Any]:
    """Describe the policy's columns in the saved replay. A queue's steps are not saved, so its columns may change."""
    saved = isinstance(spec.data, Replayed)
    return [[*column[:2], list(column.shape)] for column in spec.columns if column.is_stored and saved]


def _numbered(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("*") if path.name.isdigit()), key=lambda path: int(path.name))


def _write(path: Path, pieces: Iterable[bytes]) -> int:
    crc = 0
    with path.open("wb") as file:
        for piece in pieces:
            file.write(piece)
            crc = zlib.crc32(piece, crc)
        file.flush()
        os.fsync(file.fileno())
    return crc


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
