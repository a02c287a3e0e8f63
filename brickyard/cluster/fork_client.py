"""The script that Ray runs to start a worker. It asks the fork server for one, and else starts it as Ray does.

It runs once for each worker, so it imports nothing slow.
"""

import argparse
import json
import os
import runpy
import shlex
import socket
import sys

SOCKET_VARIABLE = "BRICKYARD_FORK_SERVER"


def _was_forked() -> bool:
    """Ask the fork server for the worker, unless that needs another Python or more than variables.

    Return whether the server forked it.
    """
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", type=json.loads, default={})
    parser.add_argument("--language")
    options, arguments = parser.parse_known_args()
    variables, python = options.context.pop("env_vars", {}), options.context.pop("py_executable", sys.executable)
    if any(options.context.values()) or python not in (sys.executable, shlex.quote(sys.executable)):
        return False
    request = {"arguments": arguments, "environment": dict(os.environ), "variables": variables}
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(os.environ[SOCKET_VARIABLE])
            server.sendall(f"{json.dumps(request)}\n".encode())
            return bool(server.recv(16))
    except OSError:
        return False


if __name__ == "__main__" and not _was_forked():
    del sys.path[0]  # this folder
    runpy.run_module("ray._private.workers.setup_worker", run_name="__main__")
