"""The viewer's side in Python: live games, replays and the server. No browser is needed."""

import base64
import contextlib
import gzip
import http.client
import json
import re
import signal
import subprocess
import sys
import weakref
from urllib.parse import urlsplit

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import jaxlife
from jaxlife import play, watch
from jaxlife.viewer.live import LiveGame, agent_for
from jaxlife.viewer.scenes import Camera
from tests.agents.test_frames import HiddenQuiz
from tests.helpers import assert_same, refusal
from tests.viewer.games import boards_after, cells_after


def live(source, seed=3, **settings):
    return LiveGame(*agent_for(source, settings), seed)


def records_in(page):
    packed = re.search(r'showReplay\(root, "(.*?)"\)', page)[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def test_a_steered_snake_is_the_envs_and_a_rival_plays_the_evaluations_game():
    game = live("snake", size=8, timer=2)
    answers = [game.answer({"type": "begin", "game": 1, "race": True})]
    answers += [game.answer({"type": "move", "direction": x}) for x in ("up", "down", "left")]
    own = cells_after([answer["frames"][0] for answer in answers], 64)
    assert_same([x % 8 for x in own], boards_after(game.policy.env, 3, 1, [2, 0, 2]))
    assert own[-1].max() == 2 + 8 * 3  # the head, heading left

    ends = game.answer({"type": "move", "count": 64, "action": 0})["frames"]
    assert ends[0]["ending"] in ("Out of time", "Hit a wall")
    games = jaxlife.evaluate_policy(game.policy, 2, 3).games
    assert (ends[1]["step"], ends[1]["result"]) == (games["length"][1], games["score"][1])


def test_life_takes_flips_drawn_cells_and_pattern_files(life_run):
    game = live(life_run.folder)
    frames = [
        game.answer(x)["frames"][0] for x in ({"type": "begin"}, {"type": "move", "action": 5})
    ]
    assert_same(cells_after(frames, 144), boards_after(game.policy.env, 3, 0, [5]))

    file = base64.b64encode("x = 3, y = 1\r\n3o!".encode("utf-16")).decode()
    found = game.answer({"type": "pattern", "name": "a.rle", "content": file})["pattern"]
    assert found["cells"] == [[0, -1], [0, 0], [0, 1]]
    for cells, alive in ((np.argwhere(np.ones((12, 12))).tolist(), False), (found["cells"], True)):
        frames += game.answer({"type": "draw", "cells": cells, "alive": alive})["frames"]
    assert np.flatnonzero(cells_after(frames, 144)[-1]).tolist() == [0, 1, 11]
    empty = game.policy.q_values(np.zeros((8, 8), np.uint8))
    assert frames[-1]["values"] == pytest.approx(empty.tolist(), rel=1e-3)
    assert game.answer({"type": "move"})["frames"][0]["ending"] == "The community died out"


@pytest.mark.parametrize(
    "message",
    [
        None,
        [1],
        {"type": ["move"]},
        {"type": "move", "action": 2},
        {"type": "move", "action": 3},
        {"type": "move", "action": -1},
        {"type": "move", "count": 10**9},
        {"type": "move", "direction": "up"},
        {"type": "move", "self": 1},
        {"type": "begin", "game": 2**40},
        {"type": "draw", "cells": [[0, 0]]},
        {"type": "pattern", "name": "a", "content": "%"},
    ],
    ids=str,
)
def test_a_bad_message_changes_nothing_in_any_env_that_renders(message, quiz):
    start = quiz.answer({"type": "begin"})
    assert start["games"][0]["actions"] == ["0", "1", "2"] and start["frames"][0]["illegal"] == [2]
    assert list(quiz.answer(message)) == ["error"]
    [frame] = quiz.answer({"type": "move", "action": 1})["frames"]
    assert (frame["step"], frame["changes"][:2]) == (1, [0, 50 * 0x010101])


@pytest.fixture(scope="module")
def quiz():
    return live(HiddenQuiz())


def test_a_game_that_no_shipped_network_can_read_gets_a_script():
    assert agent_for("snake", {"poisons": 2})[0] == "snake-greedy"


def test_a_replay_holds_every_move_and_names_stay_text(life_run, tmp_path):
    title = "</script><b>"
    replay = jaxlife.replay_games({title: life_run}, tmp_path / "a.html", games=2, seed=4)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert title not in page and "<script" not in replay._repr_html_()
    assert not re.search("https?://", page)
    games = jaxlife.evaluate_policy(life_run, 2, 4).games
    for game, record in enumerate(records_in(page)):
        *frames, last = record["frames"]
        assert record["about"]["title"] == f"{title}, game {game}"
        assert (last["step"], last["result"]) == (games["length"][game], games["return"][game])
        actions = [frame["action"] for frame in frames[:-1]]
        assert_same(cells_after(frames, 144), boards_after(life_run.policy.env, 4, game, actions))


@pytest.mark.parametrize(
    ("main", "words", "cause"),
    [
        (watch.main, "snake-best --out a.html --fps 3", "remove --frames and --fps"),
        (watch.main, "snake-best --out a.htm", ".gif or .html"),
        (play.main, "CartPole-v1", "cannot be drawn"),
        (play.main, "snek", "neither a run folder nor an agent"),
        (play.main, "snake --size 1", "size is 1"),
        (play.main, "snake --port 70000", "0 to 65535"),
        (play.main, "life-random --size 2000", "use a smaller game"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_commands_are_refused(main, words, cause, capsys):
    assert cause in refusal(main, words.split(), capsys)


@contextlib.contextmanager
def served(*words):
    command = [sys.executable, "-m", "jaxlife", "play", *map(str, words), "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            yield run.stdout.readline().strip()
        finally:
            run.send_signal(signal.SIGINT)
            errors = run.communicate(timeout=30)[1]
    assert (run.returncode, errors.splitlines()[-1:]) == (130, ["stopped"]), errors
    assert "Traceback" not in errors


def test_only_the_page_that_was_opened_may_drive_the_server():
    with served("snake-greedy") as address:
        url = urlsplit(address)
        path, origin = f"/?{url.query}", f"http://{url.netloc}"

        def status(path, **headers):
            with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
                connection.request("GET", path, headers=headers)
                return connection.getresponse().status

        assert url.hostname == "127.0.0.1" and status(path) == 200
        assert status("/") == status(path[:-1]) == 403
        assert status(path, Host=f"other.invalid:{url.port}") == status(path, Origin="null") == 403
        socket = address.replace("http", "ws", 1)
        for place, sender in ((socket, None), (socket, origin + "0"), (socket + "x", origin)):
            with pytest.raises(InvalidStatus, match="403"):
                connect(place, origin=sender, proxy=None)

        for _ in range(2):  # the first tab closes in the middle of a message
            with connect(socket, origin=origin, proxy=None) as tab:
                for junk in ("{", b"\xff", "[" * 100_000):
                    tab.send(junk)
                    assert "error" in json.loads(tab.recv())
                tab.send('{"type": "move"}')
                assert json.loads(tab.recv())["frames"][0]["step"] == 1
                tab.send('{"type": "move", "count": 64}')


def test_oversized_recording_is_refused_before_its_frames_are_kept(monkeypatch):
    frame_references, live_counts, make_frame = [], [], Camera.frame

    def track_frame(camera, moment):
        frame = make_frame(camera, moment)
        frame_references.append(weakref.ref(frame["changes"]))
        live_counts.append(sum(reference() is not None for reference in frame_references))
        return frame

    monkeypatch.setattr(Camera, "frame", track_frame)
    monkeypatch.setattr("jaxlife.viewer.replays.MOST_NUMBERS", 100_000)
    with pytest.raises(jaxlife.UsageError, match="100,000 numbers"):
        jaxlife.replay_games(jaxlife.load_policy("life-one-step", size=100))
    assert len(live_counts) > 8 and max(live_counts) <= 3
