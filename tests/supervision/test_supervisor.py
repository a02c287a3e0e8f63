import threading
from collections import Counter
from dataclasses import replace

import pytest

from brickyard.cluster import fleet
from brickyard.cluster.supervisor import call_seconds, message_seconds
from brickyard.core.errors import EnvironmentLost, NonFinite, RunFailed, WorkerLost
from brickyard.runs.checkpoints import latest_checkpoint
from brickyard.runs.folder import Request
from brickyard.training.notices import on_actors
from tests.helpers import spec_for


def test_a_run_starts_its_learner_first_and_ends_with_a_checkpoint_and_no_worker(world):
    world = world()
    assert world.train(world.after(20)).state == "stopped"
    assert [host.name for host in world.hosts] == ["learner", "replay-0", "actor-0", "actor-1"]
    assert all(host.dead for host in world.hosts)
    assert [control.leave for control in world.hosts[2].controls[-2:]] == [False, True]
    assert world.hosts[1].controls[-3] == [3, 4]  # the shard is told who is alive
    checkpoint = latest_checkpoint(world.run.folder.checkpoints, print)
    assert (checkpoint.learner_state(), list(checkpoint.replay_pages(world.run.spec, 0))) == (
        b"state of 1",
        [b"page of 2"],
    )
    assert checkpoint.totals.steps == 10 * sum(len(host.controls) - 1 for host in world.hosts[2:]) > 700


@pytest.mark.parametrize(("harm", "cause"), [("dead", "died"), ("hung", "was silent for 30 s")])
def test_each_role_is_replaced_from_the_checkpoint_and_the_others_are_told(world, harm, cause):
    world = world({"checkpoint.every_seconds": 5})
    script = [lambda: bool(world.events("checkpoint"))]
    for count, name in enumerate(["learner", "replay-0", "actor-0"], 1):
        script += [
            lambda n=name: setattr(world.live(n), harm, True),
            lambda c=count: len(world.events("replaced")) == c,
        ]
    world.train(*script, world.after(3))
    assert all(cause in message for message in world.events("fault"))
    assert world.run.totals.restarts == len(world.events("fault")) == 3
    steady, learner, shard, actor = world.hosts[3:]
    assert (learner.started_with[2], shard.restored) == (b"state of 1", [b"page of 2"])
    assert [list(c.shards) for c in steady.controls if c.shards] == [[2], [shard.incarnation]]
    assert sorted(shard.controls[-3]) == [steady.incarnation, actor.incarnation]


def test_the_others_are_heard_while_a_checkpoint_is_verified_for_a_replacement(world, monkeypatch):
    world, disk, steps = world(), threading.Event(), []
    monkeypatch.setattr(fleet, "latest_checkpoint", lambda *_: disk.wait(20) and None)

    def note():
        steps.append(world.run.totals.steps)

    def lose_the_shard():
        world.kill(world.live("replay-0"))

    world.train(
        world.after(5), lose_the_shard, note, world.after(300), note, disk.set, lambda: bool(world.events("replaced"))
    )
    assert steps[1] - steps[0] == pytest.approx(2 * 10 * 300 / 0.5, rel=0.02)
    assert len(world.events("fault")) == 1  # a slow disk is not the worker's silence


@pytest.mark.parametrize(("name", "method"), [("learner", "state"), ("learner", "weights"), ("replay-0", "page")])
def test_an_exception_while_saving_ends_the_run_with_that_error_once(world, name, method):
    world = world({"checkpoint.every_seconds": 5})
    world.errors[name, method] = KeyError("the state broke")
    with pytest.raises(RunFailed, match=r"Traceback: KeyError.*the state broke"):
        world.train(world.after(100))
    assert world.calls[name, method] == 1
    assert world.events("warning") == []


def test_a_policy_that_a_lost_call_spoilt_is_asked_for_again_after_a_pause(world):
    world = world()
    world.errors["learner", "weights"] = WorkerLost("died")
    world.train(world.after(21), world.errors.clear, lambda: (world.run.folder.path / "policy.safetensors").exists())
    assert 10 <= world.calls["learner", "weights"] <= 13


@pytest.mark.parametrize(
    ("error", "lives", "message"), [(KeyError("x"), 3, "max_errors"), (NonFinite("NaN"), 1, "actor-1: NaN")]
)
def test_an_error_that_comes_again_and_again_ends_the_run(world, error, lives, message):
    world = world({"cluster.max_errors": 2})
    world.errors["actor-1", "run_for"] = error
    with pytest.raises(RunFailed, match=message):
        world.train(world.after(100))
    assert world.calls["actor-1", "start"] == lives
    assert all(host.dead for host in world.hosts)


def test_the_ladder_is_spread_over_the_actors_that_found_room_and_follows_scaling(world):
    ladder = {"exploration.epsilon_base": 0.5, "exploration.epsilon_alpha": 2, "exploration.epsilon_decay_steps": 0}
    world, seen = world(ladder | {"actors.count": 3, "actors.envs": 1}), []
    world.room_for_actors = 2

    def look():
        seen.append(
            ([w["epsilons"][0] for w in world.status["workers"] if w["role"] == "actor"], world.status["unplaced"])
        )

    changes = [lambda: setattr(world, "room_for_actors", 3), lambda: world.run.obey(Request(actors=1))]
    world.train(world.after(5), look, changes[0], world.after(5), look, changes[1], world.after(5), look)
    complaint = "1 of 3 actors wait for 1 CPU each; the cluster has little"
    assert seen == [([0.5, 0.125], complaint), ([0.5, 0.25, 0.125], None), ([0.5], None)]
    assert world.run.totals.restarts == 0


@pytest.mark.parametrize(("room", "others", "waiting"), [(3, 0, set()), (2, 0, {"1 of 3"}), (1, 2, {"2 of 3"})])
def test_actors_that_start_slowly_are_not_said_to_lack_a_cpu(world, room, others, waiting):
    world = world({"actors.count": 3})
    world.room_for_actors, world.others_cpus, world.launch_seconds = room, others, 25
    world.train(world.after(50))
    assert {message[:6] for message in world.events("warning") if "wait for 1 CPU" in message} == waiting


def test_a_learner_lost_at_the_very_end_is_replaced_so_that_the_replay_is_saved(world):
    world = world()
    world.train(world.after(5), lambda: world.kill(world.live("learner")))
    checkpoint = latest_checkpoint(world.run.folder.checkpoints, print)
    assert (checkpoint.learner_state(), list(checkpoint.replay_pages(world.run.spec, 0))) == (
        b"state of 5",
        [b"page of 2"],
    )
    assert world.calls["learner", "weights"] == 1  # the policy on disk knows more than the successor


def test_an_actor_that_dies_again_and_again_is_replaced_as_long_as_it_delivers_steps(world):
    world = world()
    life = [lambda: len(getattr(world.live("actor-0"), "controls", ())) > 2, lambda: world.kill(world.live("actor-0"))]
    assert world.train(*life * 15, world.after(3)).state == "stopped"
    assert world.run.totals.restarts == 15


def test_a_run_that_fails_for_its_actors_saves_what_it_has_learnt(world):
    world = world()
    error = EnvironmentLost("the environment called sys.exit(0)")
    with pytest.raises(RunFailed, match=r"no progress.*sys.exit"):
        world.train(world.after(5), lambda: world.errors.update({("actor-1", "run_for"): error}), world.after(500))
    assert latest_checkpoint(world.run.folder.checkpoints, print).totals.steps > 1000


def test_a_run_that_met_a_non_finite_value_keeps_the_checkpoint_from_before(world):
    world = world()
    with pytest.raises(NonFinite):
        world.train(world.after(5), lambda: world.errors.update({("actor-1", "run_for"): NonFinite()}), world.after(50))
    assert world.calls["learner", "state"] == 0


def test_environments_that_are_slow_to_make_are_waited_for_and_the_status_says_so(world):
    world, reasons = world({"actors.envs": 16}), []
    world.run.spec, world.build_seconds = replace(world.run.spec, build_seconds=20), 320

    def look():
        reasons.append(world.status["reason"])

    world.train(world.after(300), look, world.after(30), look)
    assert reasons == ["2 actor(s) are making their environments, which takes about 320 s", None]
    assert (world.run.totals.restarts, world.run.totals.steps > 0) == (0, True)


@pytest.mark.parametrize(("actors", "most"), [(1, 16), (3, 12), (16, 3), (48, 3)])
def test_each_actor_has_a_few_shards_and_every_shard_its_share(world, actors, most):
    world = world({"actors.count": actors, "replay.shards": 16})
    world.train(world.after(3))
    told = [[c.shards for c in host.controls if c.shards and not c.leave][-1] for host in world.hosts[17:]]
    feeders = Counter(shard for shards in told for shard in shards)
    assert (max(map(len, told)), len(feeders)) == (most, 16)
    assert max(feeders.values()) - min(feeders.values()) <= 1


def test_workers_with_other_code_than_the_drivers_are_named(world):
    world = world()
    world.code += 1
    world.train(world.after(3))
    [warning] = world.events("warning")
    assert "workers on 10.0.0.1 run other code" in warning


@pytest.mark.parametrize("actors", [1, 8, 32, 100, 1000])
def test_calls_stay_within_their_budgets_in_a_fleet_of_any_size(actors):
    assert actors / call_seconds(actors) <= (16 if actors <= 32 else 200)
    assert actors / message_seconds(actors) <= (32 if actors <= 32 else 100)
    assert call_seconds(actors) <= (0.5 if actors <= 8 else 5)


@pytest.mark.parametrize(("actors", "warnings"), [(2, []), (16, ["share 2 CPU"]), (17, ["share 2 CPU", "16 rollouts"])])
def test_actors_that_may_not_pay_are_warned_of(actors, warnings):
    said = on_actors(spec_for("CartPole-v1", {"actors.count": actors}, "ppo"), 2)
    assert all(part in warning for part, warning in zip(warnings, said, strict=True))


@pytest.mark.parametrize("shares", [False, True])
def test_actors_that_share_a_gpu_follow_the_learner_to_another(world, shares):
    world, seen = world(), []
    world.actors_share_gpu = shares
    world.train(
        world.after(5),
        lambda: world.kill(world.live("learner")),
        world.after(10),
        lambda: seen.extend(world.live(name).gpus for name in ("learner", "actor-0", "actor-1")),
    )
    assert seen == (["5", "5", "5"] if shares else ["5", "1", "1"])
    assert world.run.totals.restarts == 1
