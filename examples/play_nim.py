"""Play Nim in a terminal against an exported policy: `python play_nim.py nim.onnx`."""

import sys

import numpy as np
import onnxruntime
from nim import HEAPS, MOVES, legal_moves


def ask(heaps):
    """Return the move that the person types, as a heap's index and a count."""
    while True:
        match input("Your move, as a heap and how many to take (such as `2 1`): ").split():
            case [heap, count] if heap.isdecimal() and count.isdecimal():
                move = int(heap) - 1, int(count)
                if move in MOVES and legal_moves(heaps)[MOVES.index(move)]:
                    return move
        print("That is not a legal move.")


def choose(session, heaps):
    """Return the policy's move. Its input is the Dict's entries in their order, with the heaps one-hot."""
    mask = legal_moves(heaps)
    flat = np.concatenate([*(np.arange(most + 1) == size for most, size in zip(HEAPS, heaps, strict=True)), mask])
    actions, _ = session.run(None, {"observations": np.float32([flat]), "action_mask": mask[None] != 0})
    return MOVES[actions[0]]


def play(file):
    session, heaps, is_yours = onnxruntime.InferenceSession(file), list(HEAPS), True
    while any(heaps):
        print("\n".join(f"{number}: {'o ' * size}" for number, size in enumerate(heaps, 1)))
        heap, count = ask(heaps) if is_yours else choose(session, heaps)
        print(f"{'You take' if is_yours else 'It takes'} {count} from heap {heap + 1}.")
        heaps[heap] -= count
        is_yours = not is_yours
    print("It wins." if is_yours else "You win.")


if __name__ == "__main__":
    play(sys.argv[1])
