import pytest

from brickyard.reports.wording import advice, progress


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, (None, None)),
        ({"steps": 1000}, (0.25, 150)),
        ({"steps": 1000, "minutes": 2}, (0.5, 60)),
        ({"episodes": 40}, (0.25, 180)),
        ({"updates": 40}, (0.75, 20)),
    ],
)
def test_time_left_is_by_the_nearest_limit(limits, expected):
    status = {"seconds": 60, "steps": 250, "episodes": 10, "updates": 30, "steps_per_second": 5}
    assert progress(status | {"limits": dict.fromkeys(["steps", "episodes", "minutes"]) | limits}) == expected


def test_the_advice_says_whether_more_actors_would_help():
    status = {"actors_paused": 0.7, "learner_waiting": 0.6, "loss": 1.0}
    assert "paused 70% of the time, so more of them will not help" in advice(status | {"bottleneck": "learner"})
    assert "waits 60% of the time; `scale` them up" in advice(status | {"bottleneck": "actors"})


@pytest.mark.parametrize("role", ["actors", "learner"])
def test_full_cpus_are_named_and_no_more_actors_advised(role):
    status = {"actors_paused": 0, "learner_waiting": 0.6, "loss": 1.0, "bottleneck": role}
    status |= {"actors_node_busy": 0.5, "learner_node_busy": 0.5}
    assert "busy" not in advice(status)
    assert "97% busy, so more actors there will not help" in advice(status | {f"{role}_node_busy": 0.97})
