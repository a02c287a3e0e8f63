"""Building the learner that a run's algorithm needs."""

from brickyard.core.blueprint import Blueprint
from brickyard.core.reports import Clock
from learner.hardware import Hardware
from learner.learner import Learner
from learner.replay_learner import ReplayLearner
from learner.round_learner import RoundLearner


def make_learner(blueprint: Blueprint, hardware: Hardware, incarnation: int, clock: Clock) -> Learner:
    return (RoundLearner if blueprint.on_policy else ReplayLearner)(blueprint, hardware, incarnation, clock)
