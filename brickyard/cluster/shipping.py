"""Takes the user's modules and data files to the workers on other nodes."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from brickyard.core.scratch import scratch_folder
from brickyard.core.user_code import OUR_ROOT, SCRIPT, script_objects, use_modules_in

PARCEL = "brickyard_parcel"  # Ray takes a folder to the nodes as a package of this name
HAS_DATA = ".has-data"
GITIGNORE = ".gitignore"


@dataclass(frozen=True)
class UsersCode:
    """Names the folder of the user's modules, and the data files in it that the workers need."""

    folder: Path
    data_files: list[Path]  # relative to the folder

    def modules(self) -> list[Path]:
        """Return each module or package directly in the folder that this process has imported."""
        paths = set()
        for name, module in list(sys.modules.items()):
            if "." not in name and name not in ("brickyard", SCRIPT) and (spec := getattr(module, "__spec__", None)):
                places = spec.submodule_search_locations or [spec.origin or ""]
                paths |= {Path(place) for place in places if Path(place).parent == self.folder}
        return sorted(paths)

    @contextmanager
    def as_py_modules(self) -> Iterator[list[str]]:
        """Yield two folders for Ray to upload: our package, and links to the user's files in their own layout."""
        with scratch_folder() as scratch:
            (parcel := scratch / PARCEL).mkdir()
            (parcel / (HAS_DATA if self.data_files else ".no-data")).touch()  # Ray refuses an empty folder
            for path in self._files():
                (link := parcel / path.relative_to(self.folder)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
            yield [str(OUR_ROOT / "brickyard"), str(parcel)]

    def _files(self) -> set[Path]:
        """Return the files to ship. Those known to be needed go even if a `.gitignore` names them.

        That is why the `.gitignore` files are applied here and left behind: Ray would apply them to everything.
        """
        tops = self.modules()
        origins = (getattr(getattr(module, "__spec__", None), "origin", None) for module in list(sys.modules.values()))
        imported = [Path(origin) for origin in origins if isinstance(origin, str)]
        files = {path for path in imported if any(map(path.is_relative_to, tops))}
        files.update(self.folder / file for file in self.data_files)
        for top in tops:
            files.update(_unignored_files(top, []))
        return {path for path in files if path.name != GITIGNORE and path.is_file()}


def _unignored_files(path: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[Path]:
    """Yield the files at or below the path that no `.gitignore` names. `rules` are those of the folders above it."""
    ending = "/" * path.is_dir()
    if any(spec.match_file(f"{path.relative_to(folder)}{ending}") for folder, spec in rules):
        return
    if not ending:
        yield path
        return
    if (own := path / GITIGNORE).is_file():
        rules = [*rules, (path, GitIgnoreSpec.from_lines(own.read_text("utf-8", errors="replace").splitlines()))]
    for entry in path.iterdir():
        yield from _unignored_files(entry, rules)


@dataclass(frozen=True)
class CodeLocation:
    """Tells a worker where to find the user's code."""

    folder: str | None  # where the code is, or None if it has been shipped
    script_objects: dict[str, bytes]

    def make_importable(self) -> None:
        """Set this worker's import path and working folder so that it finds the user's modules and files."""
        if self.folder and Path(self.folder).is_dir():
            os.chdir(self.folder)
        use_modules_in(Path.cwd())
        if not self.folder and (spec := importlib.util.find_spec(PARCEL)):
            parcel = Path(next(iter(spec.submodule_search_locations or ())))
            sys.path.insert(0, str(parcel))  # first, so that no other checkout on this node wins
            # A job's working folder has all the user's files, and a parcel only those that are known to be needed.
            if (parcel / HAS_DATA).exists() and "working_dir_files" not in Path.cwd().parts:
                os.chdir(parcel)
        script_objects.adopt(self.script_objects)
