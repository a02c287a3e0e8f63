"""What planning a run on a PettingZoo environment adds: the agents' policies, the pool, and what must be refused."""

import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from brickyard.actors.games import Games
from brickyard.algorithms.ppo import PPOSettings
from brickyard.algorithms.registry import find_algorithm
from brickyard.core.data import Episodes
from brickyard.core.errors import BadInput
from brickyard.core.settings import Settings
from brickyard.core.spec import RunSpec
from brickyard.reports.matches import find_opponent
from brickyard.training.notices import Notice

POOL_SIZE = 20
TRIAL_GAMES, TRIAL_STEPS, TRIAL_SECONDS = 30, 2000, 1.0


def arrange_agents(games: Games, settings: Settings) -> np.ndarray:
    """Group the agents as the settings say, and return the first observations in the frames that this gives them."""
    algorithm = settings.algorithm
    is_ppo = issubclass(find_algorithm(algorithm.name).settings_class, PPOSettings) or ":" in algorithm.name
    has_critic = is_ppo and not (algorithm.get("shared_torso") or algorithm.get("memory_size"))
    in_floats = all(own.dtype == "float32" or not own.images for own in games.agents.spaces)
    games.arrange(settings.agents.policies, settings.agents.central_critic and has_critic and in_floats)
    return games.reset(0)


def fit_to_game(spec: RunSpec, games: Games) -> tuple[RunSpec, list[Notice]]:
    """Refuse what cannot work with several agents, and decide whether they play against a pool."""
    settings, agents = spec.settings, games.agents
    if isinstance(spec.data, Episodes):
        raise BadInput(f"{settings.algorithm.name} cannot train several agents; ppo, dqn, r2d2 and sac can")
    if settings.env.action_scale:
        raise BadInput(
            "env.action_scale cannot be set for several agents; give their actions the bounds that they need"
        )
    games.rows_of(settings.actors.envs)
    if (size := settings.agents.pool_size) is None:
        size = POOL_SIZE if len(agents.names) > 1 and compete(games) else 0
    elif size and len(agents.names) < 2:
        raise BadInput(f"agents.pool_size is for opponents, and {settings.env.id} has only one agent")
    notes = [f"{settings.agents.pool_share:.0%} of the games are against a pool of {size} past policies"] * bool(size)
    if agents.state_size:
        notes += [f"a central critic sees {agents.state_size:,} more numbers, of the game as a whole"]
    spec = replace(spec, settings=replace(settings, agents=replace(settings.agents, pool_size=size)))
    return spec, [Notice("note", note) for note in notes]


def with_its_opponent(spec: RunSpec) -> RunSpec:
    """Check `evaluation.against`, and make a path in it absolute, so that it holds wherever an evaluation runs."""
    evaluation = spec.settings.evaluation
    if not evaluation.against:
        return spec
    path = Path(evaluation.against).expanduser()
    against = str(path.absolute()) if path.exists() and evaluation.against != "random" else evaluation.against
    find_opponent(against, spec.spaces.agents, trust=True)
    return replace(spec, settings=replace(spec.settings, evaluation=replace(evaluation, against=against)))


def compete(games: Games) -> bool:
    """Return whether one agent's gain is the others' loss, as far as random play shows.

    It is if the agents' returns differ and always add up to the same. If none differ and none is other than 0, agents
    that take turns are taken to compete.
    """
    observations, random, returns = games.reset(0), np.random.default_rng(0), []
    deadline = time.monotonic() + TRIAL_SECONDS
    for _ in range(TRIAL_STEPS):
        observations = games.step(games.spaces.random_actions(observations, random)).observations
        returns += [list(game.returns.values()) for game in games.finished]
        if len(returns) >= TRIAL_GAMES or time.monotonic() > deadline:
            break
    size = max((abs(value) for each in returns for value in each), default=0)
    if not size:
        return games.agents.take_turns
    totals = list(map(math.fsum, returns)) + [0.0] * (len(returns) < 3)  # one or two alike may be chance
    return max(map(np.ptp, returns)) > 1e-6 * size and np.ptp(totals) <= 1e-4 * size
