"""Numba kernels that convolve only the entries in which a sample differs from a still background image.

A layer's input is cut into square *blocks* as wide as its stride. A block feeds `taps` x `taps` outputs, where `taps`
is the kernel size divided by the stride. Each row of those outputs is contiguous in memory, and is called a *strip*.
The output has a margin of `taps - 1` on every side, so that no strip is cut short.

A strip is processed in *parts* of `lanes` floats. The weights for one part of one row form a *table*, which fits in the
L1 cache, so the loops finish a sample with one table before they move to the next.

No index is bounds-checked. numba's cache notices changes only to this file: after editing `simd.py`, delete
`__pycache__`.
"""

from typing import Any, NamedTuple

import numpy as np

from brickyard.core.jit import compiled, inlined
from brickyard.networks.simd import add_scaled, dot, load, store

ZERO = np.float32(0)
unsigned: Any = np.uint64  # with an unsigned index, numba skips its check for negative indices
ROW, COLUMN, FIRST, END = range(4)
LANES = 48, 64, 32  # a strip's parts are as long as the first of these that divides it


class Changes(NamedTuple):
    """A sparse list of the entries in which each sample differs from the still image at one layer, block by block."""

    starts: np.ndarray  # [B, blocks + 1] the first entry of each block
    places: np.ndarray  # [B, room] each entry's position within its block
    values: np.ndarray  # [B, room] the differences


@compiled
def changed_pixels(stacks: np.ndarray, still: np.ndarray, found: Changes) -> None:
    """Write to `found` the pixels in which each frame differs from the previous frame, in blocks of 4 x 4.

    `stacks` is uint8 [B, frames, H, W], and its first frame is compared with `still` [H, W]. This way, scenery that has
    disappeared is counted once, and not once in each frame.
    """
    count, frames, height, width = stacks.shape
    columns, plane = width // 4, height * width
    pixels = np.empty((1 + frames) * plane, np.uint8)
    pixels[:plane] = still.reshape(-1)
    words = pixels.view(np.uint32)  # a word is one line of a block
    later, differs = words[plane // 4 :], np.empty(plane // 4, np.uint32)
    for sample in range(count):
        seen = stacks[sample].reshape(-1).view(np.uint32)
        differs.fill(0)
        for frame in range(frames):
            first = unsigned(frame * len(differs))
            for word in range(unsigned(len(differs))):
                later[first + word] = seen[first + word]
                differs[word] |= seen[first + word] ^ words[word]
        starts, places, values = found.starts[sample], found.places[sample], found.values[sample]
        entry = unsigned(0)
        for row in range(height // 4):
            for column in range(columns):
                starts[row * columns + column] = entry
                corner, down = unsigned(row * width + column), unsigned(columns)
                if (
                    not differs[corner]
                    | differs[corner + down]
                    | differs[corner + down + down]
                    | differs[corner + down + down + down]
                ):
                    continue
                for line in range(4):
                    for frame in range(frames):
                        word = corner + unsigned(line * columns + frame * len(differs))
                        before, after = np.int64(words[word]), np.int64(later[word])
                        if before != after:
                            for x in range(4):
                                change = (after >> 8 * x & 255) - (before >> 8 * x & 255)
                                # Writing every entry and counting only some is faster than a branch.
                                places[entry], values[entry] = (4 * line + x) * frames + frame, change
                                entry += unsigned(change != 0)
        starts[-1] = entry


@compiled
def forward(given: Changes, weights: np.ndarray, still: np.ndarray, stride: int, found: Changes) -> None:
    """Apply one layer to the `given` changes of its input, and write the changes of its output to `found`.

    Those are `relu(still + convolution of the changes) - relu(still)`, in blocks of the next layer's `stride`.
    `weights` is [taps, parts, places, lanes]. `still` is the still image's output before ReLU, [H, W, features].
    """
    taps, _, _, lanes = weights.shape
    height, width, features = still.shape
    margin = taps - 1
    sums = np.zeros((height + 2 * margin, width + 2 * margin, features), np.float32)
    touched = np.zeros(sums.shape[:2], np.bool_)
    flat_sums, flat_still = sums.reshape(-1), still.reshape(-1)
    room = np.empty((given.starts.shape[1], 4), np.int64)
    for sample in range(len(given.starts)):
        places, values = given.places[sample], given.values[sample]
        blocks = _blocks_with_entries(given.starts[sample], width + margin, room)
        for block in range(len(blocks)):
            for y in range(blocks[block, ROW], blocks[block, ROW] + taps):
                for x in range(blocks[block, COLUMN], blocks[block, COLUMN] + taps):
                    touched[unsigned(y), unsigned(x)] = True
        if lanes == 64:
            _add_strips(sums, weights, blocks, places, values, 64)
        elif lanes == 48:
            _add_strips(sums, weights, blocks, places, values, 48)
        else:
            _add_strips(sums, weights, blocks, places, values, 32)

        for y in range(height):
            inner, outer = (
                unsigned(((y + margin) * sums.shape[1] + margin) * features),
                unsigned(y * width * features),
            )
            for along in range(unsigned(width * features)):
                before = flat_still[outer + along]
                flat_sums[inner + along] = max(before + flat_sums[inner + along], ZERO) - max(before, ZERO)

        starts, places, values = found.starts[sample], found.places[sample], found.values[sample]
        entry = unsigned(0)
        for row in range(height // stride):
            for column in range(width // stride):
                starts[row * (width // stride) + column] = entry
                for down in range(stride):
                    for across in range(stride):
                        y, x = unsigned(row * stride + down + margin), unsigned(column * stride + across + margin)
                        if touched[y, x]:
                            for feature in range(features):
                                change = sums[y, x, feature]
                                places[entry], values[entry] = (down * stride + across) * features + feature, change
                                entry += unsigned(change != 0)
        starts[-1] = entry
        sums.fill(0)
        touched.fill(False)


@compiled
def backward(
    given: Changes,
    weights: np.ndarray,
    still: np.ndarray,
    stride: int,
    found: Changes,
    d_found: np.ndarray,
    d_given: np.ndarray,
    d_weights: np.ndarray,
    d_still: np.ndarray,
) -> None:
    """Backpropagate through `forward`, given the gradient `d_found` of the values that it found.

    This overwrites `d_given`, unless that is empty, and adds to `d_weights` and `d_still`.
    """
    taps, _, _, lanes = weights.shape
    height, width, features = still.shape
    margin = taps - 1
    d_sums = np.empty((height + 2 * margin, width + 2 * margin, features), np.float32)
    # For each place in a block of `found`: how far it is from the block's corner, in `still` and in `d_sums`.
    downs, rests = np.divmod(np.arange(stride * stride * features), stride * features)
    in_still, in_sums = downs * width * features + rests, downs * d_sums.shape[1] * features + rests
    flat_still, flat_d_still, flat_d_sums = still.reshape(-1), d_still.reshape(-1), d_sums.reshape(-1)
    room = np.empty((given.starts.shape[1], 4), np.int64)
    for sample in range(len(given.starts)):
        d_sums.fill(0)
        starts, places, values = found.starts[sample], found.places[sample], found.values[sample]
        d_values = d_found[sample]
        for row in range(height // stride):
            for column in range(width // stride):
                block = row * (width // stride) + column
                corner = (row * width + column) * stride * features
                inner_corner = ((row * stride + margin) * d_sums.shape[1] + column * stride + margin) * features
                for entry in range(starts[block], starts[block + 1]):
                    at = unsigned(corner + in_still[places[entry]])
                    before = flat_still[at]
                    passed = d_values[entry] * np.float32(values[entry] + max(before, ZERO) > 0)
                    flat_d_sums[unsigned(inner_corner + in_sums[places[entry]])] = passed
                    flat_d_still[at] += passed - d_values[entry] * np.float32(before > 0)

        places, values, d_values = given.places[sample], given.values[sample], d_given[sample]
        d_values[: given.starts[sample, -1]] = 0
        blocks = _blocks_with_entries(given.starts[sample], width + margin, room)
        if lanes == 64:
            _undo_strips(d_sums, weights, d_weights, blocks, places, values, d_values, 64)
        elif lanes == 48:
            _undo_strips(d_sums, weights, d_weights, blocks, places, values, d_values, 48)
        else:
            _undo_strips(d_sums, weights, d_weights, blocks, places, values, d_values, 32)


@compiled
def add_changes(changes: Changes, dense: np.ndarray) -> None:
    """Add each entry to its place in `dense` [B, blocks, places]."""
    for sample in range(len(dense)):
        for block in range(dense.shape[1]):
            for entry in range(changes.starts[sample, block], changes.starts[sample, block + 1]):
                dense[sample, block, changes.places[sample, entry]] += changes.values[sample, entry]


@compiled
def pick_changes(changes: Changes, dense: np.ndarray, picked: np.ndarray) -> None:
    """For each entry, copy the value at its place in `dense` [B, blocks, places] to `picked` [B, room]."""
    for sample in range(len(dense)):
        for block in range(dense.shape[1]):
            for entry in range(changes.starts[sample, block], changes.starts[sample, block + 1]):
                picked[sample, entry] = dense[sample, block, changes.places[sample, entry]]


@inlined
def _blocks_with_entries(starts: np.ndarray, columns: int, room: np.ndarray) -> np.ndarray:
    """Return the non-empty blocks as [count, 4]: each one's row, column, first entry and end of entries."""
    count = 0
    for row in range((len(starts) - 1) // columns):
        for column in range(columns):
            block = unsigned(row * columns + column)
            if starts[block] != starts[block + unsigned(1)]:
                room[count, ROW], room[count, COLUMN] = row, column
                room[count, FIRST], room[count, END] = starts[block], starts[block + unsigned(1)]
                count += 1
    return room[:count]


@inlined
def _add_strips(
    sums: np.ndarray, weights: np.ndarray, blocks: np.ndarray, places: np.ndarray, values: np.ndarray, lanes: int
) -> None:
    """Add the convolution of one sample's changes to `sums`."""
    taps, parts, depth, _ = weights.shape
    rows, columns, features = sums.shape
    for table in range(taps * parts):
        tap, part = divmod(table, parts)
        for block in range(len(blocks)):
            y = blocks[block, ROW] + tap
            if taps - 1 <= y <= rows - taps:
                at = (y * columns + blocks[block, COLUMN]) * features + part * lanes
                total = load(sums, at, lanes)
                for entry in range(unsigned(blocks[block, FIRST]), unsigned(blocks[block, END])):
                    row = (table * depth + places[entry]) * lanes
                    total = add_scaled(total, values[entry], load(weights, row, lanes))
                store(sums, at, total)


@inlined
def _undo_strips(
    d_sums: np.ndarray,
    weights: np.ndarray,
    d_weights: np.ndarray,
    blocks: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    d_values: np.ndarray,
    lanes: int,
) -> None:
    """Backpropagate through `_add_strips`, adding to `d_weights` and, unless it is empty, to `d_values`."""
    taps, parts, depth, _ = weights.shape
    rows, columns, features = d_sums.shape
    for table in range(taps * parts):
        tap, part = divmod(table, parts)
        for block in range(len(blocks)):
            y = blocks[block, ROW] + tap
            if taps - 1 <= y <= rows - taps:
                gradient = load(d_sums, (y * columns + blocks[block, COLUMN]) * features + part * lanes, lanes)
                for entry in range(unsigned(blocks[block, FIRST]), unsigned(blocks[block, END])):
                    row = (table * depth + places[entry]) * lanes
                    store(d_weights, row, add_scaled(load(d_weights, row, lanes), values[entry], gradient))
                    if len(d_values):
                        d_values[entry] += dot(gradient, load(weights, row, lanes))
