"""When and how a run ends."""

from typing import Literal, NamedTuple

from brickyard.core.settings import Settings
from brickyard.runs.metrics import Totals, figure


class Ending(NamedTuple):
    """The state in which a run ended, and the reason to show to the user."""

    state: Literal["finished", "stopped", "failed"]
    reason: str


def limit_met(settings: Settings, totals: Totals) -> str | None:
    """Return a description of the target score or limit that the run has reached, or None if it has reached none."""
    score, target = totals.solved_score, settings.stop_at_score
    if score is not None and target is not None and score >= target:
        return f"solved: an evaluation gave {figure(score)}"
    for unit, (done, limit) in _towards_limits(settings, totals).items():
        if done >= limit:
            return f"reached {limit:,.10g} {unit}"
    return None


def progress(settings: Settings, totals: Totals) -> float:
    """Return how far the run is towards its nearest limit, from 0 to 1. A run with no limit stays at 0."""
    return min(1.0, max((done / limit for done, limit in _towards_limits(settings, totals).values()), default=0.0))


def _towards_limits(settings: Settings, totals: Totals) -> dict[str, tuple[float, float]]:
    """Return the count so far and the limit, for each unit that has one."""
    done = {
        "steps": totals.steps,
        "episodes": totals.episodes,
        "updates": totals.updates,
        "minutes": totals.seconds / 60,
    }
    return {unit: (count, limit) for unit, count in done.items() if (limit := getattr(settings, unit))}
