"""The page itself, in a headless Chromium."""

import shutil

import numpy as np
import pytest

import jaxlife
from jaxlife.agents.playback import moments_of
from tests.helpers import assert_same
from tests.viewer.games import boards_after
from tests.viewer.test_live import served

pytestmark = pytest.mark.browser
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# The colour at the centre of each cell of the first board.
PIXELS = """side => {
  const canvas = document.querySelector(".board"), each = canvas.width / side;
  const pen = canvas.getContext("2d");
  return Array.from({length: side * side}, (_, n) => [
    ...pen.getImageData((n % side + 0.5) * each, (Math.floor(n / side) + 0.5) * each, 1, 1).data
  ].slice(0, 3));
}"""
ACCENT, RED, GREEN, GREY = (31, 95, 224), (217, 47, 54), (35, 130, 74), (170, 177, 189)


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def shows(page, selector, text, place=0):
    from playwright.sync_api import expect

    expect(page.locator(selector).nth(place)).to_have_text(text, timeout=30_000)


def moves_are(page, count, card=0):
    shows(page, ".card dl div:nth-child(2) dd", str(count), card)


def drawn_in(page, side, *colours):
    pixels = np.array(page.evaluate(PIXELS, side))
    return (pixels[:, None] == np.array(colours)).all(2).any(1)


def test_snake_by_keys_and_swipes_then_by_the_agent_and_in_a_race(page):
    with served("snake-greedy", "--size", 8, "--seed", 5) as address:
        page.goto(address)
        moves_are(page, 0)
        page.get_by_label("Speed").select_option("0")
        for key in ("ArrowUp", "ArrowLeft", "ArrowLeft"):
            page.keyboard.press(key)
        box = page.locator(".board").bounding_box()
        page.mouse.move(box["x"] + 50, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + 50, box["y"] + 90)
        page.mouse.up()
        moves_are(page, 4)
        board = boards_after(jaxlife.make("snake", size=8)[0], 5, 0, [2, 2, 0, 2])[-1]
        assert_same([drawn_in(page, 8, x) for x in (ACCENT, RED)], [board == 2, board == 3])

        page.get_by_role("button", name="Race").click()
        moves_are(page, 0, card=1)
        page.get_by_label("Speed").select_option("600")
        page.keyboard.press("ArrowRight")
        shows(page, ".ending", "Hit a wall")
        games = jaxlife.evaluate_policy(jaxlife.load_policy("snake-greedy", size=8), 1, 5).games
        moves_are(page, games["length"][0], card=1)

        page.keyboard.press("r")
        moves_are(page, 0)
        page.keyboard.press("a")
        moves_are(page, games["length"][0])


def test_life_by_flips_brushes_and_a_file(page, life_run, tmp_path):
    with served(life_run.folder, "--seed", 1) as address:
        page.goto(address)
        moves_are(page, 0)
        env = life_run.policy.env
        values = life_run.policy.q_values(
            boards_after(env, 1, 0, [])[0].reshape(12, 12)[2:10, 2:10]
        )
        shown = [float(x.replace(",", "")) for x in page.locator(".action b").all_text_contents()]
        assert shown == pytest.approx(values.tolist(), rel=1e-3)
        for key in ("ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        moves_are(page, 1)
        board = boards_after(env, 1, 0, [5])[-1].reshape(12, 12)
        assert_same(drawn_in(page, 12, RED, GREEN, GREY), board.ravel() == 1)

        (tmp_path / "<b>.cells").write_text("OOO\nOOO\nOOO\n")
        page.locator("input[type=file]").set_input_files(tmp_path / "<b>.cells")
        shows(page, ".notice", "Click the board to drop <b>.cells there.")
        each = page.locator(".board").bounding_box()["width"] / 12
        page.locator(".board").click(position={"x": 1.5 * each, "y": 2.5 * each})
        (tmp_path / "bad.rle").write_text("x = 1, y = 1\n?!")
        page.locator("input[type=file]").set_input_files(tmp_path / "bad.rle")
        page.get_by_text("line 2 of bad.rle").wait_for()  # so the drop has been answered too
        board = board.copy()
        board[1:4, :3] = 1
        assert_same(drawn_in(page, 12, RED, GREEN, GREY), board.ravel() == 1)


def test_a_replay_goes_back_and_forth_in_a_notebooks_cell(page, life_run):
    title, policy = "<img src=x onerror=alert(1)>", life_run.policy
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_content(
        jaxlife.replay_games({title: policy, "b": "life-random"}, seed=1)._repr_html_()
    )
    cell, moments = page.frames[1], list(moments_of(policy, 1, 0))
    shows(cell, "h2", title)
    cell.get_by_role("button", name="Play").click()
    moves_are(cell, len(moments) - 1)
    for place in (1, len(moments) - 2, 0):
        cell.get_by_label("Move", exact=True).fill(str(place))
        board = np.asarray(policy.env.board(moments[place].state)).ravel()
        assert_same(drawn_in(cell, 12, RED, GREEN, GREY), board == 1)
    page.keyboard.press("ArrowRight")
    moves_are(cell, 1)
    assert not requests


def test_the_widget_plays_through_a_notebooks_messages(page, monkeypatch):
    widget, answers = jaxlife.play_game("snake-greedy", size=8), []
    monkeypatch.setattr(widget, "send", answers.append)
    page.expose_function("ask", lambda x: widget._handle_custom_msg(x, []) or answers.pop())
    start = """async source => {
      const url = URL.createObjectURL(new Blob([source], {type: "text/javascript"}));
      const model = {on(_, hear) { this.hear = hear }, async send(x) { this.hear(await ask(x)) }};
      (await import(url)).default.render({model, el: document.body});
    }"""
    page.add_style_tag(content=widget._css)
    page.evaluate(start, widget._esm)
    moves_are(page, 0)
    page.locator("button.action").first.click()
    moves_are(page, 1)
