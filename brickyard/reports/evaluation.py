"""Scoring a policy on whole episodes."""

import copy
import json
import reprlib
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from statistics import fmean, median, stdev
from typing import Any

import numpy as np

from brickyard.actors.atari import FRAMES_PER_STEP, MAX_NOOPS, starts_with_fire
from brickyard.actors.games import Games
from brickyard.actors.making import atari_rules, fixed_arguments, is_library_task, variant_of
from brickyard.actors.opening import make_environments
from brickyard.actors.seeding import seeded_globals
from brickyard.actors.time_step import Environments, TimeStep
from brickyard.core.errors import BadInput
from brickyard.core.settings import NO_SIMULATOR, EvaluationSettings
from brickyard.networks.policies import Exploration
from brickyard.reports.filming import Camera, make_filmed
from brickyard.reports.human_scores import human_normalised
from brickyard.reports.matches import Opponent, find_opponent, play_game
from brickyard.runs.metrics import info_means, named_numbers
from brickyard.runs.policy_file import PolicyCard
from brickyard.runs.trained_policy import TrainedPolicy

MOST_COPIES, MOST_BATCHED = 8, 1024  # that play side by side: separate copies, and those of a batched simulator
ATARI_MAX_STEPS, OTHER_MAX_STEPS = 27_000, 1_000_000  # where `evaluation.max_steps` is unset


# Called with an image, the images per second, and whether this is the first episode. Returns whether it wants more.
Watch = Callable[[np.ndarray, float, bool], bool]


@dataclass
class Episode:
    """The result of one evaluation episode."""

    score: float = 0.0
    length: int = 0
    capped: bool = False  # it was cut off at the evaluation's step limit
    first: bool = False  # it was the first episode to start
    info: dict[str, float] = field(default_factory=dict)
    by_agent: dict[str, float] = field(default_factory=dict)  # in a game, the returns of the policy's agents
    points: float | None = None  # against an opponent: 1 for a win, 0.5 for a draw and 0 for a loss


def in_variant(policy: TrainedPolicy, settings: EvaluationSettings) -> TrainedPolicy:
    """Return the policy with the environment on which it is to be evaluated."""
    varied = copy.copy(policy)
    varied.card = replace(policy.card, env=variant_of(policy.card.env, settings.env))
    return varied


def play(
    policy: TrainedPolicy,
    settings: EvaluationSettings,
    seed: int,
    watch: Watch | None = None,
    one_by_one: bool = False,
    enough: Callable[[], bool] = lambda: False,
    trust: bool = True,
) -> Generator[list[Episode], None, None]:
    """Play `settings.episodes` whole episodes, and after every step yield the list of those that just ended.

    Every episode that begins is played to its end, because taking the first to finish would favour short ones. No
    further episode begins once `enough()` is true, or, outside Atari, once one has been cut off at the default step
    limit. `watch` gets the images of the first copy of the environment, which with `one_by_one` plays all episodes.
    `trust` lets an opponent's policy file import the modules that it names.
    """
    policy = in_variant(policy, settings)
    if policy.card.env.id == NO_SIMULATOR:
        raise BadInput("this policy was learnt from logs alone, and a score needs an environment; give --env")
    if policy.card.spaces.agents or settings.against:
        yield from _play_games(policy, settings, seed, watch, enough, trust)
        return
    card, random, cap = policy.card, np.random.default_rng(seed), max_steps(policy, settings)
    ends_at_cap = settings.max_steps is None and not atari_rules(card.env, card.atari_preprocess)
    most = 1 if one_by_one else settings.episodes
    with seeded_globals(seed), closing(_open(card, cap, most, bool(watch))) as envs:
        seeds = [int(random.integers(2**30)) for _ in range(1 if envs.batched else envs.rows)]
        observations = envs.reset(seeds[0] if len(seeds) == 1 else seeds)
        card.check_fits(envs.spaces)
        camera = Camera(envs, card.env.id) if watch else None
        states = np.zeros((envs.rows, policy.policy.state_size), np.float32)
        scores, lengths, firsts = np.zeros(envs.rows), np.zeros(envs.rows, int), np.arange(envs.rows) == 0
        exploration = Exploration(settings.epsilon or 0.0, settings.sample, random)
        rows = np.arange(min(envs.rows, most))
        unstarted = settings.episodes - len(rows)
        while len(rows):
            if watch and camera and rows[0] == 0 and not watch(camera.image(), camera.steps_per_second, firsts[0]):
                watch = None
            step = policy.policy.step(observations[rows], states[rows], exploration)
            result = _step(envs, observations, rows, step.actions, random)
            scores[rows] += result.scores
            lengths[rows] += result.acted
            if step.state is not None and states.size:
                states[rows] = step.state * result.acted[:, None]
            places = np.flatnonzero(result.ended | (at_cap := lengths[rows] >= cap))
            if not len(places):
                yield []
                continue
            over, cut_off = rows[places], ~result.ended[places]
            capped = at_cap[places] & (result.truncated[places] | cut_off)
            infos = (named_numbers(card.info_keys, numbers) for numbers in result.infos[places].tolist())
            columns = (each.tolist() for each in (scores[over], lengths[over], capped, firsts[over]))
            ended = list(map(Episode, *columns, infos))
            scores[over] = lengths[over] = states[over] = firsts[over] = 0
            unstarted = 0 if (ends_at_cap and capped.any()) or enough() else unstarted
            # A batched simulator cannot restart one row, so a row that is cut off rests until all do.
            again = over[~(cut_off & envs.batched)][:unstarted]
            rows = np.union1d(np.setdiff1d(rows, over, assume_unique=True), again)
            if len(stuck := np.intersect1d(again, over[cut_off])):
                observations[stuck] = envs.restart(stuck)
            elif unstarted and not len(rows):
                observations, rows = envs.reset(None), (again := np.arange(min(envs.rows, most, unstarted)))
            unstarted -= len(again)
            yield ended


def _play_games(
    policy: TrainedPolicy,
    settings: EvaluationSettings,
    seed: int,
    watch: Watch | None,
    enough: Callable[[], bool],
    trust: bool,
) -> Generator[list[Episode], None, None]:
    """Do `play` for several agents, one game after another."""
    card, random, cap = policy.card, np.random.default_rng(seed), max_steps(policy, settings)
    opponent = find_opponent(settings.against, card.spaces.agents, trust, seed) if settings.against else Opponent("")
    exploration = Exploration(settings.epsilon or 0.0, settings.sample, random)
    with seeded_globals(seed), closing(_open(card, cap, 1, bool(watch))) as games:
        card.check_fits(games.spaces)
        assert isinstance(games, Games)
        games.most_steps, names = min(games.most_steps, cap), games.agents.names
        observations, camera = games.reset(int(random.integers(2**30))), Camera(games, card.env.id)
        for number in range(settings.episodes):
            seats = [number % len(names)] if settings.against else list(range(len(names)))
            playing, game = play_game(games, observations, policy.policy, seats, opponent, exploration), None
            while game is None:
                if watch and not watch(camera.image(), camera.steps_per_second, not number):
                    watch = None
                if (game := next(playing)) is None:
                    yield []
            capped, found = game.truncated and game.length >= cap, games.info_of(game) if card.info_keys else {}
            info = {key: found[key] for key in card.info_keys if key in found}
            by_agent = {names[seat]: game.returns[seat] for seat in seats if seat in game.returns}
            points = game.points(seats) if settings.against else None
            yield [Episode(game.score(seats), game.length, capped, not number, info, by_agent, points)]
            if enough() or (capped and settings.max_steps is None):
                return


def tally(episodes: list[Episode]) -> dict[str, Any]:
    """Return each agent's mean return, and the games won, drawn and lost, as far as the episodes have those."""
    returns = defaultdict(list)
    for episode in episodes:
        for agent, earned in episode.by_agent.items():
            returns[agent].append(earned)
    points = [episode.points for episode in episodes if episode.points is not None]
    outcomes = {"won": points.count(1), "drawn": points.count(0.5), "lost": points.count(0)} if points else {}
    return ({"by_agent": {agent: fmean(each) for agent, each in returns.items()}} if returns else {}) | outcomes


def _open(card: PolicyCard, cap: int, most_rows: int, filmed: bool) -> Environments:
    """Make the copies of the environment that play side by side."""
    atari = replace(card.atari, max_frames=FRAMES_PER_STEP * cap)
    # A user's may go through its episodes in an order of its own, which fresh copies would all repeat.
    count = (
        1 if card.env.wrappers or not is_library_task(card.env.id) else min(MOST_COPIES, card.most_copies, most_rows)
    )
    # A batch moves until its last episode ends, so with a copy for each episode most of its work would be wasted.
    batch = min(MOST_BATCHED, max(min(MOST_COPIES, most_rows), most_rows // 4))
    if filmed:
        envs = make_filmed(card.env, count, atari, card.info_keys, card.spaces, batch)
    else:
        envs = make_environments(card.env, count, atari, card.info_keys, card.most_copies == 1, card.spaces, batch)
    envs.set_progress(1.0)
    return envs


def _step(
    envs: Environments, observations: np.ndarray, rows: np.ndarray, actions: np.ndarray, random: np.random.Generator
) -> TimeStep:
    """Step these rows, and update `observations`. A batched simulator's other rows play at random."""
    if len(rows) == envs.rows or not envs.batched:
        result = envs.step(actions, rows)
        observations[rows] = result.observations
        return result
    every = envs.spaces.random_actions(observations, random)
    every[rows] = actions
    result = envs.step(every)
    observations[:] = result.observations
    return result.take(rows)


def max_steps(policy: TrainedPolicy, settings: EvaluationSettings) -> int:
    """Return the steps after which an episode is cut off."""
    is_atari = atari_rules(policy.card.env, policy.card.atari_preprocess)
    return settings.max_steps or (ATARI_MAX_STEPS if is_atari else OTHER_MAX_STEPS)


def summarise(
    policy: TrainedPolicy, settings: EvaluationSettings, seed: int, episodes: list[Episode]
) -> dict[str, Any]:
    """Return an evaluation's statistics and the protocol that it followed, as `eval --json` prints them."""
    scores, policy = [episode.score for episode in episodes], in_variant(policy, settings)
    env, cap = policy.card.env, max_steps(policy, settings)
    arguments = json.loads(json.dumps(fixed_arguments(env.id) | env.kwargs, default=reprlib.repr, skipkeys=True))
    protocol = {
        "env": env.id,
        "env_kwargs": arguments,
        "env_wrappers": list(env.wrappers),
        "episodes": len(episodes),
        "epsilon": settings.epsilon,
        "seed": seed,
        "max_steps": cap,
    }
    if settings.against:
        protocol["against"] = settings.against
    if policy.policy.stochastic:
        protocol["sample"] = settings.sample
    if rules := atari_rules(policy.card.env, policy.card.atari_preprocess):
        fires = starts_with_fire(rules["repeat_action_probability"], policy.card.atari_start)
        protocol |= {
            "frames_per_step": FRAMES_PER_STEP,
            "max_frames": FRAMES_PER_STEP * cap,
            "max_noops": MAX_NOOPS * fires,
            "fire_at_start": fires,
            "ends_at_lost_life": False,
            "full_action_space": rules["full_action_space"],
            "sticky_actions": rules["repeat_action_probability"],
        }
    return {
        "mean": fmean(scores),
        "std": stdev(scores) if len(scores) > 1 else 0.0,
        "median": median(scores),
        "min": min(scores),
        "max": max(scores),
        "human_normalised": human_normalised(rules["game"], fmean(scores)) if rules else None,
        **info_means(policy.card.info_keys, [episode.info for episode in episodes]),
        **tally(episodes),
        "scores": scores,
        "lengths": [episode.length for episode in episodes],
        "capped": [episode.capped for episode in episodes],
        "trained_steps": policy.card.steps,
        "protocol": protocol,
    }
