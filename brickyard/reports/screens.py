"""Outputs for the rendered frames of an episode: an MP4 file, a GIF file or a window."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from brickyard.core.errors import BadInput, RunFailed

SMALLEST_SIDE = 400  # pixels; smaller images are enlarged to about this, or video players would blur them
MAX_GIF_PIXELS = 400_000_000  # a GIF is put together in memory, at a byte a pixel
MAX_GIF_RATE = 50  # frames per second; browsers slow a faster GIF down


class Screen(Protocol):
    """Receives an episode's RGB images one at a time, with their rate in frames per second."""

    def show(self, image: np.ndarray, per_second: float) -> None: ...
    def close(self) -> None: ...


def enlarged(image: np.ndarray) -> np.ndarray:
    factor = max(1, round(SMALLEST_SIDE / min(image.shape[:2])))
    return image.repeat(factor, axis=0).repeat(factor, axis=1)


class Mp4:
    """Streams images to an MP4 file through ffmpeg."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer: Generator[None, np.ndarray | None] | None = None
        self.cut_short = False

    def show(self, image: np.ndarray, per_second: float) -> None:
        image = enlarged(image)
        height, width = (side - side % 2 for side in image.shape[:2])  # H.264 takes only even sides
        if self._writer is None:
            import imageio_ffmpeg  # late, so that a host without it can train

            self._writer = imageio_ffmpeg.write_frames(
                str(self._path.absolute()),
                (width, height),
                fps=per_second,
                quality=7,
                macro_block_size=1,
                ffmpeg_log_level="error",
                output_params=["-f", "mp4", "-preset", "veryfast", "-movflags", "+faststart"],
            )
            self._writer.send(None)
        self._writer.send(np.ascontiguousarray(image[:height, :width]))

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            if not self._path.stat().st_size:
                raise RunFailed("ffmpeg wrote no video")


class Gif:
    """Collects images in memory, and writes them as a GIF on `close`.

    Once it holds `MAX_GIF_PIXELS`, it drops further images and sets `cut_short`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._frames: list[Image.Image] = []
        self._milliseconds = 0.0
        self.cut_short = False

    def show(self, image: np.ndarray, per_second: float) -> None:
        self.cut_short = len(self._frames) * image.shape[0] * image.shape[1] >= MAX_GIF_PIXELS
        if not self.cut_short:
            self._frames.append(Image.fromarray(image).quantize(method=Image.Quantize.MAXCOVERAGE))
            self._milliseconds = round(1000 / min(per_second, MAX_GIF_RATE), -1)

    def close(self) -> None:
        if self._frames:
            first, *rest = self._frames
            first.save(self._path, "GIF", save_all=True, append_images=rest, duration=self._milliseconds, loop=0)


VIDEOS: dict[str, type[Mp4 | Gif]] = {".mp4": Mp4, ".gif": Gif}


class WindowClosed(Exception):
    """Raised when the user closes the window."""

    pass


class Window:
    """Shows images in a pygame window, at the environment's own frame rate."""

    def __init__(self, title: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        self._pygame = pygame
        try:
            pygame.display.init()
            invisible = pygame.display.get_driver() in ("dummy", "offscreen") and "SDL_VIDEODRIVER" not in os.environ
        except pygame.error:
            invisible = True
        if invisible:
            raise BadInput("--render needs a display, and there is none here; --video writes a file instead")
        pygame.display.set_caption(title)
        self._clock = pygame.time.Clock()

    def show(self, image: np.ndarray, per_second: float) -> None:
        pygame = self._pygame
        surface = pygame.surfarray.make_surface(enlarged(image).swapaxes(0, 1))
        (pygame.display.get_surface() or pygame.display.set_mode(surface.get_size())).blit(surface)
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise WindowClosed
        self._clock.tick(per_second)

    def close(self) -> None:
        self._pygame.display.quit()
