"""A run's folder, which shows whether a driver is running, holds its status, and takes requests for it."""

import fcntl
import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import platformdirs

from brickyard.core.errors import BadInput
from brickyard.core.files import write_atomically, write_json
from brickyard.core.reserved_file import ReservedFile
from brickyard.runs import migrations

Status = dict[str, Any]
STATUS_KEYS = ("state", "reason", "name", "steps", "limits", "workers")
REQUEST_BYTES = 4096
STATUS_BYTES = 256 * 1024  # enough for about 500 actors of 16 environments


@dataclass(frozen=True)
class Request:
    """Holds what `scale` and `stop` ask of a driver."""

    actors: int | None = None
    stop: bool = False


@dataclass(frozen=True)
class Record:
    """Holds the content of `run.json`, which says how the run was last started."""

    local: bool
    code_folder: str  # where the user's own modules are
    sticky_actions: float | None


class RunFolder:
    """Gives the driver and the commands access to one run's files."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.config = self.path / "config.toml"
        self.checkpoints = self.path / "checkpoints"
        self._record = self.path / "run.json"
        self._status = self.path / "status.json"
        self._spare_status = ReservedFile(self.path / ".spare-status", STATUS_BYTES)
        self._request = ReservedFile(self.path / ".request", REQUEST_BYTES)
        self._lock = self.path / ".lock"

    @classmethod
    def existing(cls, path: Path) -> "RunFolder":
        folder = cls(path)
        folder.record()
        # What is missing would be read as the defaults, so the table that is written last must be there.
        if folder.config.is_file() and not re.search(
            rb"\b(cluster|extends)\b[\] .=]", text := folder.config.read_bytes()
        ):
            raise BadInput(
                f"{folder.config} is {'cut off: its last table, [cluster], is missing' if text else 'empty'}"
            )
        return folder

    @property
    def holds_a_run(self) -> bool:
        return self._record.exists()

    def check_unused(self) -> None:
        """Raise BadInput unless a new run may be written here."""
        self._check_lasting()
        if self.holds_a_run:
            raise BadInput(f"{self.path} already holds a run; `resume` continues it, or choose another --out")
        internal = (self._lock, self._request.path, self._spare_status.path)
        if self.path.is_file() or any(entry not in internal for entry in self.path.glob("*")):
            raise BadInput(f"{self.path} exists and is not an empty folder; choose another --out")

    def record(self) -> Record:
        try:
            return Record(**migrations.run_record(json.loads(self._record.read_bytes()), self._record))
        except OSError as error:
            raise BadInput(f"{self.path} is not a run's folder: run.json: {error.strerror}") from error
        except BadInput:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadInput(f"{self._record} is damaged: {error}") from error

    def write_record(self, record: Record) -> None:
        write_json(self._record, {"format": migrations.FOLDER_FORMAT, **asdict(record)})

    def write_config(self, toml: str) -> None:
        write_atomically(self.config, toml.encode())

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Make this process the run's one driver for the length of the block, or raise BadInput.

        The system frees the lock however the process ends.
        """
        self._check_lasting()
        with self._refusing_if_unwritable():
            self.path.mkdir(parents=True, exist_ok=True)
            self._request.reserve()  # before the lock is taken, as a request may follow that at once
            lock = self._lock.open("a")
        with lock:
            for _ in range(20):  # `status` takes the lock too, for an instant
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.05)
            else:
                raise BadInput(f"another driver is running {self.path}; `stop` it first")
            self._lock.touch()
            self.take_requests()  # drops any that were meant for a driver that is gone
            with self._keeping_room_for_status(), self._listed():
                yield

    def is_live(self) -> bool:
        """Return whether a driver holds the run's lock."""
        try:
            with self._lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        return False

    def write_status(self, status: Status) -> None:
        """Replace `status.json`. If the disk refuses, the status goes to room that was set aside for it."""
        try:
            write_json(self._status, status, durable=False)
        except OSError:
            while len(line := json.dumps(status).encode()) >= STATUS_BYTES:  # a huge fleet, or a huge traceback
                workers, reason = status["workers"], status["reason"] or ""
                if not (workers or reason):
                    raise
                status = status | {"workers": workers[: len(workers) // 2], "reason": reason[: len(reason) // 2]}
            self._spare_status.write(line)
            self._status.unlink(missing_ok=True)  # it is out of date, and readers prefer it

    def status(self) -> Status:
        """Return the run's latest status. Its state is `lost` if the driver died while it was running."""
        live = self.is_live()  # asked first: a driver writes its last status before it lets go
        status: Status = {
            "state": "running",
            "reason": "starting",
            "name": self.path.name,
            "dashboard_url": None,
            "workers": [],
        }
        try:
            text, written_at = self._last_status()
            if not live or written_at >= self._lock.stat().st_mtime_ns:  # else it is an earlier driver's
                written = migrations.status(dict(json.loads(text)))
                status = {key: written[key] for key in STATUS_KEYS} | written
        except FileNotFoundError:
            pass
        except (ValueError, TypeError, KeyError):  # as after a power cut
            return (
                status if live else without_driver(status) | {"reason": "status.json is damaged; `resume` needs none"}
            )
        return status if live else without_driver(status)

    def send(self, request: Request) -> None:
        """Leave a request for the driver. This needs no free space on the disk."""
        if not self.is_live():
            raise BadInput(f"{self.path} is not running: its state is {self.status()['state']}")
        with self._request.editing() as line:
            for earlier in _requests_in(line):  # the driver has not taken it yet
                request = Request(request.actors or earlier.actors, request.stop or earlier.stop)
            line[:] = json.dumps(asdict(request)).encode()

    def take_requests(self) -> list[Request]:
        """Return what has been sent since the last call, merged into at most one request."""
        requests = []
        with suppress(OSError), self._request.editing() as line:
            requests = _requests_in(line)
            line.clear()
        return requests

    def _check_lasting(self) -> None:
        if _ray_deletes(self.path):
            raise BadInput(
                f"{self.path} is inside a Ray job's working folder, which Ray deletes; "
                "give the run's folder as an absolute path outside it"
            )

    def _last_status(self) -> tuple[bytes, int]:
        """Return the text of the newest status and when it was written, in ns. Raises FileNotFoundError if none was."""
        with suppress(FileNotFoundError):
            return _text_and_time(self._status)
        with suppress(FileNotFoundError):
            written_at = self._spare_status.path.stat().st_mtime_ns
            if line := self._spare_status.read():
                return line, written_at
        return _text_and_time(self._status)  # a driver that is leaving has just put it there

    @contextmanager
    def _keeping_room_for_status(self) -> Iterator[None]:
        """Set room aside for the status while the block runs. If the last status is there, it becomes `status.json`."""
        spare = self._spare_status
        try:
            with self._refusing_if_unwritable():
                spare.reserve()
            yield
        finally:
            with suppress(OSError):
                if not self._status.exists() and (line := spare.read()):
                    os.truncate(spare.path, len(line) + 1)
                    spare.path.replace(self._status)
                spare.path.unlink(missing_ok=True)

    @contextmanager
    def _refusing_if_unwritable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadInput(f"cannot write to {self.path}: {error.strerror}") from error

    @contextmanager
    def _listed(self) -> Iterator[None]:
        """Keep the run in this user's list of live runs for the length of the block.

        The list only saves naming the folder, so a run goes ahead where the cache is read-only.
        """
        entry = _live_list() / hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
        with suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.symlink_to(self.path)
        try:
            yield
        finally:
            with suppress(OSError):
                entry.unlink()


def begun_run(out: Path | None, resume: bool) -> RunFolder | None:
    """Return the run in `out` that `train` is to continue, or None if a new one may be written there."""
    if resume and not out:
        raise BadInput("--resume needs --out, the folder in which to look for the run")
    if out and resume and RunFolder(out).holds_a_run:
        return RunFolder.existing(out)
    if out:
        RunFolder(out).check_unused()
    return None


def new_folder(source: str) -> Path:
    """Return a fresh path in `runs/`, named after the preset or the config file.

    If Ray will delete the working folder, the path is in `~/brickyard-runs/` instead.
    """
    parent = Path.home() / "brickyard-runs" if _ray_deletes(Path("runs").resolve()) else Path("runs")
    return Path(parent, f"{Path(source).stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def limit_shares(status: Status) -> dict[str, float]:
    """Return the share of each of its limits that a run has used."""
    done = {unit: status[unit] for unit in ("steps", "episodes", "updates")} | {"minutes": status["seconds"] / 60}
    return {unit: min(1.0, count / limit) for unit, count in done.items() if (limit := status["limits"].get(unit))}


def without_driver(status: Status) -> Status:
    """Return a run's last status as it stands once its driver is gone: a running run is then `lost`."""
    lost: Status = {"state": "lost", "reason": "its driver died", "workers": [], "dashboard_url": None}
    return status | lost if status["state"] == "running" else status


def the_live_run() -> RunFolder:
    """Return the one run that this user is driving on this machine. Raise BadInput if there is not exactly one."""
    live = [folder for folder in map(RunFolder, sorted(_live_list().glob("*"))) if folder.is_live()]
    if not live:
        raise BadInput("no run is live on this machine; name a run's folder, or give --address")
    if len(live) > 1:
        raise BadInput(f"several runs are live; name one of: {', '.join(str(folder.path) for folder in live)}")
    return live[0]


def _ray_deletes(path: Path) -> bool:
    """Return whether the path lies in a working folder that Ray has unpacked, which goes when its job ends."""
    return ("runtime_resources", "working_dir_files") in pairwise(path.parts)


def _requests_in(line: bytearray) -> list[Request]:
    """Return the request that the line holds, or none if the line is empty or damaged."""
    with suppress(ValueError, TypeError):
        return [Request(**json.loads(line))]
    return []


def _text_and_time(path: Path) -> tuple[bytes, int]:
    with path.open("rb") as file:
        return file.read(), os.fstat(file.fileno()).st_mtime_ns


def _live_list() -> Path:
    return platformdirs.user_cache_path("brickyard") / "live"
