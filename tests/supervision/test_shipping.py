import importlib
import sys
from pathlib import Path

from brickyard.cluster.shipping import UsersCode


def test_a_gitignore_keeps_back_only_the_files_that_are_not_known_to_be_needed(tmp_path, monkeypatch):
    shipped = ["__init__.py", "made.py", "later.py", "data/named.csv", "sub/kept.txt"]
    for name in [*shipped, "data/huge.csv", "secret.env", "sub/other.env", "sub/notes.md"]:
        (path := tmp_path / "parcelled" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "parcelled/.gitignore").write_text("data/\n*.env\nmade.py\n__pycache__\n")
    (tmp_path / "parcelled/sub/.gitignore").write_text("/notes.md\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("parcelled.made")
    with UsersCode(tmp_path, [Path("parcelled/data/named.csv")]).as_py_modules() as (_, parcel):
        package = Path(parcel, "parcelled")
        assert {str(path.relative_to(package)) for path in package.rglob("*") if path.is_file()} == set(shipped)
    del sys.modules["parcelled"], sys.modules["parcelled.made"]
