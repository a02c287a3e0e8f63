"""Scoring a policy on whole episodes."""

import json
import reprlib
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean, median, stdev
from typing import Any

import numpy as np

from brickyard.actors.atari import FRAMES_PER_STEP, MAX_NOOPS, starts_with_fire
from brickyard.actors.environments import make_environments
from brickyard.actors.making import atari_rules, comes_with_gymnasium, fixed_arguments
from brickyard.actors.seeding import seeded_globals
from brickyard.actors.time_step import Environments
from brickyard.core.settings import EvaluationSettings
from brickyard.networks.policies import Exploration
from brickyard.reports.filming import make_filmed
from brickyard.reports.human_scores import human_normalised
from brickyard.runs.metrics import info_means
from brickyard.runs.trained_policy import TrainedPolicy

MOST_PLAYERS = 8  # copies of the environment that play side by side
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


@dataclass
class Player:
    """One copy of the environment, and the episode that the policy is playing in it."""

    envs: Environments
    observation: np.ndarray
    state: np.ndarray
    episode: Episode


def play(
    policy: TrainedPolicy,
    settings: EvaluationSettings,
    seed: int,
    watch: Watch | None = None,
    most_players: int = MOST_PLAYERS,
    enough: Callable[[], bool] = lambda: False,
) -> Generator[list[Episode], None, None]:
    """Play `settings.episodes` whole episodes, and after every step yield the list of those that just ended.

    Every episode that begins is played to its end, because taking the first to finish would favour short ones. No
    further episode begins once `enough()` is true, or, outside Atari, once one has been cut off at the default step
    limit. `watch` gets the images of the first copy of the environment.
    """
    card, random, cap = policy.card, np.random.default_rng(seed), max_steps(policy, settings)
    is_atari = bool(atari_rules(card.env, card.atari_preprocess))
    atari = replace(card.atari, max_frames=FRAMES_PER_STEP * cap)
    if card.env.wrappers or not comes_with_gymnasium(card.env.id):
        most_players = 1  # it may go through its episodes in an order of its own, which fresh copies would all repeat
    with ExitStack() as stack:
        stack.enter_context(seeded_globals(seed))
        filmed = make_filmed(card.env, atari, card.info_keys, card.spaces) if watch else None
        players: list[Player] = []
        make = partial(make_environments, card.env, 1, atari, card.info_keys, card.most_copies == 1, card.spaces)
        for index in range(min(most_players, card.most_copies, settings.episodes)):
            envs: Environments = filmed if filmed and index == 0 else make()
            stack.callback(envs.close)
            observation = envs.reset(int(random.integers(2**30)))
            card.check_fits(envs.spaces)
            state = np.zeros(policy.policy.state_size, np.float32)
            players.append(Player(envs, observation, state, Episode(first=index == 0)))
        unstarted = settings.episodes - len(players)
        while players:
            if watch and filmed and players[0].envs is filmed:
                wants_more = watch(filmed.image(), filmed.steps_per_second, players[0].episode.first)
                watch = watch if wants_more else None
            observations = np.concatenate([player.observation for player in players])
            states = np.stack([player.state for player in players])
            step = policy.policy.step(
                observations, states, Exploration(settings.epsilon or 0.0, settings.sample, random)
            )
            ended, going_on = [], []
            for player, action, state in zip(
                players, step.actions[:, None], states if step.state is None else step.state, strict=True
            ):
                player.state = state
                if episode := _advance(player, action, cap):
                    ended.append(episode)
                    if episode.capped and settings.max_steps is None and not is_atari:
                        unstarted = 0
                    if not unstarted or enough():
                        continue
                    unstarted -= 1
                going_on.append(player)
            players = going_on
            yield ended


def max_steps(policy: TrainedPolicy, settings: EvaluationSettings) -> int:
    """Return the steps after which an episode is cut off."""
    is_atari = atari_rules(policy.card.env, policy.card.atari_preprocess)
    return settings.max_steps or (ATARI_MAX_STEPS if is_atari else OTHER_MAX_STEPS)


def summarise(
    policy: TrainedPolicy, settings: EvaluationSettings, seed: int, episodes: list[Episode]
) -> dict[str, Any]:
    """Return an evaluation's statistics and the protocol that it followed, as `eval --json` prints them."""
    scores = [episode.score for episode in episodes]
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
        "scores": scores,
        "lengths": [episode.length for episode in episodes],
        "capped": [episode.capped for episode in episodes],
        "trained_steps": policy.card.steps,
        "protocol": protocol,
    }


def _advance(player: Player, action: np.ndarray, max_steps: int) -> Episode | None:
    """Take a step. If it ends the episode, return that episode and start the next."""
    time_step, episode = player.envs.step(action), player.episode
    episode.score += float(time_step.scores[0])
    episode.length += 1
    player.observation = time_step.observations
    if not time_step.ended[0]:
        if episode.length < max_steps:
            return None
        player.observation = player.envs.reset(None)
    episode.info = time_step.infos[0] if time_step.infos else {}
    episode.capped = episode.length >= max_steps and (bool(time_step.truncated[0]) or not time_step.ended[0])
    player.episode, player.state = Episode(), np.zeros_like(player.state)
    return episode
