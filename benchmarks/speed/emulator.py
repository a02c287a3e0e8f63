"""The bare Atari emulator, which is the limit of an actor's speed."""

from collections.abc import Callable

import ale_py
import numpy as np
from ale_py import roms

from brickyard.actors.atari import FRAMES_PER_STEP


def bare_emulator(name: str = "breakout") -> Callable[[], int]:
    """Return a function that plays a game at random in steps of 4 frames, without ever reading the screen."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    game, random = ale_py.ALEInterface(), np.random.default_rng(0)
    game.setInt("frame_skip", FRAMES_PER_STEP)
    game.loadROM(str(roms.get_rom_path(name)))
    actions = game.getMinimalActionSet()

    def play() -> int:
        for choice in random.integers(len(actions), size=100):
            game.act(actions[choice])
            if game.game_over():
                game.reset_game()
        return 100

    return play
