"""Runs the learner, the replay shards and the actors as Ray actors. No other package imports Ray."""

import os

# Under `uv run`, Ray would build each worker an environment of its own and hang. It reads this when imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
