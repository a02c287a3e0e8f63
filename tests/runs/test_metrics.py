import numpy as np
import pytest

from brickyard.core.reports import ActorReport, episode_dtype
from brickyard.core.settings import MetricsSettings
from brickyard.runs.metrics import MetricsAggregator, Totals, bottleneck


@pytest.mark.parametrize(
    ("actors", "replay", "learner", "named"),
    [
        (0.3, 0.1, 0.97, "learner"),
        (1.0, 0.1, 0.95, "learner"),  # actors that are never paused
        (1.0, 0.1, 0.4, "actors"),
        (1.0, 0.9, 0.4, "replay"),
        (0.2, 0.5, 0.3, "replay"),  # one process, where the shares add up to 1
        (0.2, None, 0.3, None),
    ],
)
def test_the_bottleneck(actors, replay, learner, named):
    assert bottleneck(actors, replay, learner) == named


def test_steps_are_rewardless_only_until_any_actor_has_met_a_reward():
    aggregator = MetricsAggregator(Totals(), MetricsSettings())
    for steps, was_rewarded in (3, False), (4, False), (5, True), (6, False):
        report = ActorReport({}, steps, np.zeros(0, episode_dtype(0)), np.ones(1), None, 0, was_rewarded=was_rewarded)
        aggregator.add_actor(report)
    assert (aggregator.totals.rewardless_steps, aggregator.totals.steps) == (7, 18)
