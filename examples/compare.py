"""`python compare.py RUN`: a trained policy beside the textbook's (s, S) rule, on the year that neither has seen."""

import itertools
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from stock import PALLET, Shop

import brickyard

Rule = Callable[..., np.ndarray]


def play(shop: Shop, act: Rule, episodes: int) -> tuple[float, float]:
    """The mean cost and fill rate. Every rule meets the same weeks."""
    costs, fill_rates = np.zeros(episodes), []
    for episode in range(episodes):
        observation, ended = shop.reset(seed=episode)[0], False
        while not ended:
            observation, reward, _, ended, info = shop.step(act(observation, mask=shop.action_masks()))
            costs[episode] -= reward
        fill_rates.append(info["fill_rate"])
    return float(costs.mean()), float(np.mean(fill_rates))


def order_up_to(levels: np.ndarray, observation: Any, mask: np.ndarray) -> np.ndarray:
    """When a product's stock and orders fall to s, bring both products up to their S, to share the lorry."""
    position, (s, big_s) = observation["stock"] + observation["on_order"].sum(0), levels
    wanted = np.round((big_s - position) / PALLET) * (position <= s).any()
    return wanted.clip(0, mask.sum(1) - 1).astype(int)


def rule(observation: Any, mask: np.ndarray) -> np.ndarray:
    """The shop's present rule, whose levels nobody has tuned."""
    return order_up_to(np.array([4 * PALLET, 7 * PALLET]), observation, mask)


def best_levels(shop: Shop) -> np.ndarray:
    """Move one or two levels at a time, by half a pallet, for as long as that lowers the cost."""
    levels = np.array([4 * PALLET, 7 * PALLET], float)
    moves = [
        np.reshape(move, (2, 2)) * PALLET / 2 for move in itertools.product((-1, 0, 1), repeat=4) if move.count(0) >= 2
    ]
    while True:
        best = min(
            (levels + move for move in sorted(moves, key=np.any)),
            key=lambda each: play(shop, partial(order_up_to, each), 20)[0],
        )
        if np.array_equal(best, levels):
            return levels
        levels = best


if __name__ == "__main__":
    rules = {"agent": brickyard.load_policy(sys.argv[1]).act, "(s, S) rule": partial(order_up_to, best_levels(Shop()))}
    for name, act in rules.items():
        cost, fill_rate = play(Shop(testing=True), act, 100)
        print(f"{name}: cost {cost:,.0f} in 13 weeks, fill rate {fill_rate:.1%}")
