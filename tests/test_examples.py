import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import brickyard


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("stock", "compare", "tune", "nim", "play_nim", "from_csv"):
        sys.modules.pop(name, None)


def test_a_day_in_the_shop_costs_what_it_does_by_hand():
    import stock

    (shop := stock.Shop()).reset(seed=0)
    shop.day = 0
    shop.demand[0], shop.stock = (50, 10), np.array([30, 290])
    assert shop.action_masks().sum(1).tolist() == [7, 1]
    _, reward, _, _, info = shop.step(np.array([2, 0]))
    assert (reward, info["fill_rate"]) == pytest.approx((-(20 * 1.5 + 280 * 0.1 + 40), 40 / 60))


def test_optuna_tunes_the_shop_and_the_policy_plays_in_the_comparison(capsys):
    import compare
    import tune

    tune.main("study", "2", "2400")
    assert "best: trial-" in capsys.readouterr().out
    policy = brickyard.load_policy("study/trial-0")
    cost, fill_rate = compare.play(compare.Shop(testing=True), policy.act, 2)
    never = compare.play(compare.Shop(testing=True), lambda *_, **__: np.zeros(2, int), 2)
    assert cost < never[0] and fill_rate > never[1]


@pytest.mark.slow
def test_nim_is_learnt_perfectly():
    run = brickyard.train(env="nim:Nim", steps=500_000, local=True, settings={"evaluation.every_steps": 0})
    assert brickyard.evaluate(run, against="nim:perfect", episodes=100)["by_agent"] == {"first": 1, "second": -1}


def test_a_person_can_play_the_exported_nim(cli, monkeypatch, capsys):
    import nim
    import onnxruntime
    import play_nim

    run = brickyard.train(env="nim:Nim", steps=1, local=True, settings={"network.head_scale": 1})
    cli("export", run.path, "--out", "nim.onnx")
    session, policy = onnxruntime.InferenceSession("nim.onnx"), run.policy
    for heaps in itertools.product(range(1, 4), range(5), range(6)):
        assert (
            play_nim.choose(session, heaps)
            == nim.MOVES[policy.act({"heaps": heaps, "action_mask": nim.legal_moves(heaps)})]
        )
    typed = itertools.cycle(["x", "9 9", "3 1", "2 1", "1 1"])
    monkeypatch.setattr("builtins.input", lambda _: next(typed))
    play_nim.play("nim.onnx")
    output = capsys.readouterr().out
    assert output.endswith(("It wins.\n", "You win.\n")) and "not a legal move" in output


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_csv_log_becomes_a_dataset_whose_rule_is_cloned(tmp_path, monkeypatch):
    import from_csv

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    inside = np.random.default_rng(0).uniform(15, 20, (30, 24))
    rows = [f"{day},{now},5,{20 - now},1\r\n" for day, hours in enumerate(inside) for now in hours]
    Path("log.csv").write_text("day,inside,outside,power,cost\r\n" + "".join(rows), "utf-8-sig", newline="")
    from_csv.convert("log.csv", "heater/log-v0")
    run = brickyard.train("bc", data="heater/log-v0", updates=500, settings={"network.mlp_widths": [32]})
    assert run.status["held_out_error"] < 0.02
    assert run.policy.act([17, 5]) == pytest.approx([3], abs=0.1)
