"""Formatting a run's status and an evaluation's result as text."""

from datetime import timedelta
from typing import Any

from brickyard.runs.folder import Status, limit_shares
from brickyard.runs.metrics import figure, info_in_words

MOST_AGENTS_SHOWN = 8
FULL = 0.9  # a node counts as full once this share of its CPU time is in use


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e13))))


def progress(status: Status) -> tuple[float | None, float | None]:
    """Return the share of the run that is done and the seconds left, by the nearest limit. Either may be None."""
    limits, seconds = status["limits"], status["seconds"]
    shares = limit_shares(status)
    left = {unit: seconds * (1 - share) / share for unit, share in shares.items() if share}
    if "steps" in left and status["steps_per_second"]:
        left["steps"] = max(0, limits["steps"] - status["steps"]) / status["steps_per_second"]
    return max(shares.values(), default=None), min(left.values(), default=None)


def progress_line(status: Status) -> str:
    limit = status["limits"].get(unit := "steps" if status["steps"] or not status["updates"] else "updates")
    parts = [clock(status["seconds"]), f"{status[unit]:,}{f' of {limit:,}' if limit else ''} {unit}"]
    if status["steps_per_second"] is not None and unit == "steps":
        parts.append(f"{status['steps_per_second']:,.0f} steps/s")
    if status["state"] == "running" and (left := progress(status)[1]) is not None:
        parts.append(f"{'at most ' * (status['limits']['stop_at_score'] is not None)}{clock(left)} left")
    return " | ".join(parts)


def score_line(status: Status) -> str:
    if status.get("held_out_error") is not None:
        return f"error {status['held_out_error']:.3g} on held-out episodes, which is no score"
    if status["updates"] and not status["steps"]:
        return "learning from logs alone"
    if status["score"] is None:
        return "no score yet"
    whose = f"last {status['score_games']} episodes"
    if status["score_epsilon"]:
        whose += f" at epsilon <= {status['score_epsilon']:.2g}"
    score = f"score {figure(status['score'])}{info_in_words(status)}"
    if status.get("rating") is None:
        return f"{score} ({whose})"
    return f"rating {status['rating']:.0f}, {score} ({whose}, against past policies)"


def tally_in_words(result: dict[str, Any], against: str | None) -> str:
    """Return a clause on how an evaluation's games ended against an opponent, or else on each agent's mean."""
    if "won" in result:
        return f", against {against}: won {result['won']:,}, drawn {result['drawn']:,}, lost {result['lost']:,}"
    shown = list(result.get("by_agent", {}).items())[:MOST_AGENTS_SHOWN]
    return "".join(f", {agent} {figure(mean)}" for agent, mean in shown)


def learning_line(status: Status) -> str:
    parts = [f"{status['updates']:,} updates"]
    if status["loss"] is not None:
        parts += [f"{status['samples_per_second']:,.0f} samples/s", f"loss {status['loss']:.3g}"]
    if (first := next(iter(status.get("logged", ())), "loss")) != "loss" and status.get(first) is not None:
        parts.append(f"{first} {status[first]:.3g}")
    if status["weight_lag"] is not None:
        parts.append(f"weight lag {status['weight_lag']:.0f} updates")
    return " | ".join(parts)


def fleet_line(status: Status) -> str:
    replay = f"{status['replay_size']:,} of {status['replay_capacity']:,} steps, {status['replay_bytes'] / 1e6:,.0f} MB"
    return f"{status['actors']} of {status['actors_wanted']} actors | replay {replay} | {status['restarts']} restarts"


def advice(status: Status) -> str:
    """Return a line that names the run's bottleneck and says what to do about it."""
    if status["bottleneck"] is None:
        return "not known yet"
    busy = status.get("actors_node_busy" if status["bottleneck"] == "actors" else "learner_node_busy")
    if busy and busy >= FULL and status["loss"] is not None:
        whose = "their nodes" if status["bottleneck"] == "actors" else "its node"
        full = f"the CPUs of {whose} are {busy:.0%} busy"
        return f"{status['bottleneck']}: {full}, so more actors there will not help; add nodes or CPUs"
    if status["bottleneck"] == "replay":
        busy = f"it is busy {status['replay_busy']:.0%} of the time"
        return f"replay: {busy}; raise replay.shards or learner.batches_per_request"
    if status["bottleneck"] == "actors":
        if status["loss"] is None:
            return "actors: they are gathering experience for the first update"
        return (
            f"actors: the learner waits {status['learner_waiting']:.0%} of the time; `scale` them up, given free CPUs"
        )
    remedy = "Try a GPU, more learner.threads or a lower replay.samples_per_step"
    if status["actors_paused"] >= 0.01:
        paused = f"actors are paused {status['actors_paused']:.0%} of the time"
        return f"learner: {paused}, so more of them will not help. {remedy}"
    return f"learner: it never waits, so more actors will not speed up learning. {remedy}"


def status_page(status: Status) -> str:
    reason = f" ({status['reason']})" if status.get("reason") else ""
    lines = [f"{status['name']}: {status['state']}{reason}"]
    if "steps" not in status:
        return lines[0]
    lines += [f"{status['env']} | {progress_line(status)}", score_line(status), learning_line(status)]
    if status["state"] != "running":
        return "\n".join(lines)
    lines += [fleet_line(status), f"bottleneck: {advice(status)}"]
    lines += [f"{label}: {status[key]}" for label, key in _OPTIONAL_LINES if status[key]]
    lines += ["", f"{'WORKER':<11}{'NODE':<17}{'PID':<9}{'RESTARTS':<10}DOING"]
    for worker in status["workers"]:
        name = "learner" if worker["role"] == "learner" else f"{worker['role']}-{worker['index']}"
        lines.append(f"{name:<11}{worker['node']:<17}{worker['pid']:<9}{worker.get('restarts', 0):<10}{_doing(worker)}")
    return "\n".join(lines)


def evaluation_page(result: dict[str, Any]) -> str:
    protocol, scores = result["protocol"], result["scores"]
    spread = f"sd {figure(result['std'])}, median {result['median']:g}, from {result['min']:g} to {result['max']:g}"
    lines = [f"mean {figure(result['mean'])} over {len(scores)} episodes ({spread})"]
    lines[0] += tally_in_words(result, protocol.get("against")) + info_in_words(result)
    if result["human_normalised"] is not None:
        lines.append(f"human-normalised {result['human_normalised']:.0%}")
    if capped := sum(result["capped"]):
        lines.append(f"{capped} of the episodes were cut off at the cap")
    terms = f"whole episodes, unclipped rewards, epsilon {protocol['epsilon']:g}, seed {protocol['seed']}"
    if "sample" in protocol:
        terms += ", actions drawn from the policy" if protocol["sample"] else ", the likeliest actions"
    if "max_frames" in protocol:
        terms += f", at most {protocol['max_frames']:,} frames, {protocol['frames_per_step']} frames a step"
        fire = f"up to {protocol['max_noops']} no-ops and then FIRE"
        terms += f", {fire if protocol['fire_at_start'] else 'no no-ops or FIRE'} at the start, all lives"
        terms += f", sticky actions {protocol['sticky_actions']:g}"
        terms += ", all 18 actions" if protocol["full_action_space"] else ", the game's own actions"
    else:
        terms += f", at most {protocol['max_steps']:,} steps"
    arguments = "".join(f", {key} = {value!r:.60}" for key, value in protocol["env_kwargs"].items())
    lines += [
        f"protocol: {protocol['env']}{arguments}, {terms}",
        f"policy: trained for {result['trained_steps']:,} steps",
    ]
    if video := result.get("video"):
        part = "the start of " * video["cut_short"]
        lines.append(f"video: {video['file']} ({part}the first episode, which scored {video['score']:g})")
    return "\n".join(lines)


_OPTIONAL_LINES = (("learner", "hardware"), ("unplaced", "unplaced"), ("dashboard", "dashboard_url"))


def _doing(worker: Status) -> str:
    parts = [f"{worker[key]:,} steps" for key in ("steps", "size") if key in worker]
    if epsilons := worker.get("epsilons"):
        parts.append(f"epsilon {min(epsilons):.2g} to {max(epsilons):.2g}")
    if version := worker.get("weights_version"):
        parts.append(f"weights of update {version[1]:,}")
    return ", ".join(parts)
