import json
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.reports import screens
from brickyard.reports.filming import Camera, make_filmed


def test_the_colour_picture_shows_what_the_agent_sees():
    filmed, random = make_filmed(EnvSettings("ALE/Breakout-v5"), 1, AtariSettings()), np.random.default_rng(0)
    filmed.reset(3)
    places, games, camera = [], 0, Camera(filmed, "Breakout")
    while games < 2:
        time_step = filmed.step(random.integers(4, size=1))
        games += time_step.ended[0]
        seen, shown = time_step.observations[0, -1, 76:77, 5:-5], camera.image()[190:191, 10:-10, 0]  # the paddle's row
        places.append([np.flatnonzero(row > row.max() / 2).mean() / row.size for row in (seen, shown)])
    assert np.ptp(places) > 0.4
    assert np.abs(np.diff(places)).mean() < 0.02
    assert (200, 72, 72) in map(tuple, camera.image().reshape(-1, 3))  # the top bricks' red


def test_a_video_has_a_frame_for_each_step_of_the_first_game_and_changes_no_score(train, cli):
    arguments = ("eval", train("--steps", 4), "--episodes", 10, "--epsilon", 1, "--json")
    plain, filmed = (json.loads(cli(*arguments, *more).out) for more in ([], ["--video", "my films/é.mp4"]))
    assert filmed["scores"] == plain["scores"]
    frames = imageio_ffmpeg.read_frames("my films/é.mp4")
    assert next(frames)["size"] == (600, 400)
    assert len(list(frames)) == filmed["video"]["score"]  # CartPole pays 1 a step
    assert [path.name for path in Path("my films").iterdir()] == ["é.mp4"]


def test_a_gif_keeps_exact_colours_and_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(screens, "MAX_GIF_PIXELS", 3 * 20)
    gif, images = (
        screens.Gif(Path("a.gif")),
        np.random.default_rng(0).integers(256, size=(5, 4, 5, 3), dtype=np.uint8),
    )
    for image in images:
        gif.show(image, 10)
    gif.close()
    with Image.open("a.gif") as written:
        assert (written.n_frames, written.info["duration"], gif.cut_short) == (3, 100, True)
        np.testing.assert_array_equal(written.convert("RGB"), images[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--video a.avi", ".mp4 or .gif"),
        ("--video a.mp4", "no `rgb_array`"),
        ("--video run/run.json/a.gif", "cannot write"),
    ],
)
def test_what_cannot_be_filmed_is_refused_and_spares_an_earlier_video(train, cli, options, message):
    Path("a.mp4").write_text("earlier")
    assert message in cli("eval", train("--env", "toy_envs:Quiz-v0", "--steps", 4), *options.split(), expect=2).err
    assert Path("a.mp4").read_text() == "earlier"


def test_a_window_shows_every_step_of_every_game(train, cli, monkeypatch):
    import pygame

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    corners = []
    monkeypatch.setattr(pygame.display, "flip", lambda: corners.append(pygame.display.get_surface().get_at((0, 0))))
    result = json.loads(cli("eval", train("--steps", 4), "--episodes", 2, "--epsilon", 1, "--render", "--json").out)
    assert corners == [pygame.Color("white")] * sum(result["lengths"])
