import dataclasses

import jax
import numpy as np
import pytest
from matplotlib.lines import Line2D
from PIL import Image

import jaxlife
from jaxlife.agents import playback, showing
from jaxlife.agents.loading import side_by_side
from jaxlife.games.life import drawing as life_colours
from jaxlife.games.snake import drawing as snake_colours
from jaxlife.runs.timetable import Timetable
from jaxlife.viz import gif
from jaxlife.viz.curves import Curve
from jaxlife.viz.style import as_bytes


def test_life_shows_the_community_the_window_and_the_flip():
    env, _ = jaxlife.make("life")
    cells = env.render(env.state_from_board(np.ones((50, 50))), action=6)[::6, ::6]
    expected = {
        (14, 14): life_colours.OUTSIDE,
        (15, 34): life_colours.IN_SIGHT,
        (23, 26): life_colours.IN_COMMUNITY,
        (24, 25): life_colours.FLIPPED,
    }
    assert all((cells[place] == colours[1]).all() for place, colours in expected.items())


def test_snake_shows_every_kind_of_cell():
    env, params = jaxlife.make("snake", size=10, obstacles=2, poisons=1)
    _, state = env.reset(jax.random.key(0), params)
    cells, board = env.render(state)[15::30, 15::30], np.asarray(env.board(state))
    for code, colour in snake_colours.COLOURS.items():
        assert ((cells == colour).all(-1) == (board == code)).all()


def test_a_long_game_is_thinned_evenly_and_keeps_its_end(tmp_path):
    policy = jaxlife.load_policy("snake-greedy")
    moments, spacing = playback.thinned(playback.moments_of(policy, 0, 0), 20)
    assert 10 <= len(moments) <= 20
    assert [moment.step for moment in moments[:-1]] == list(range(0, moments[-1].step, spacing))
    assert f"score {moments[-1].state.score}   ended: " in gif.caption(policy.env, moments[-1])
    assert moments[-1].step == jaxlife.evaluate_policy(policy, 1).games["length"][0]
    with Image.open(jaxlife.save_gif(policy, tmp_path / "a.gif", games=2, frames=20)) as image:
        assert 10 <= image.n_frames <= 20
        assert image.width > 600


def test_the_last_moves_of_a_lost_game_are_shown_one_by_one(tmp_path):
    policy = jaxlife.load_policy("life-random", max_steps_in_episode=12)
    (lost,) = showing.lost_games(policy, 0, 1, "")
    *_, death = playback.moments_of(policy, 0, lost)
    assert not policy.env.board(death.state)[23:27, 23:27].any()
    assert gif.caption(policy.env, death).endswith("ended: extinction")
    survivor = int(jaxlife.evaluate_policy(policy, 32).games["cause"].argmin())
    ending = playback.ending(playback.moments_of(policy, 0, survivor), 4)
    assert [moment.step for moment in ending] == [8, 9, 10, 11, 12]
    assert "ended" not in gif.caption(policy.env, ending[-1])
    with Image.open(
        jaxlife.save_gif("snake-greedy", tmp_path / "a.gif", last=4, q_values=True)
    ) as image:
        assert image.n_frames == 5


def test_beside_a_run_a_script_plays_that_runs_game(life_run):
    script = side_by_side([life_run.folder, "life-one-step"])["life-one-step"]
    assert (script.env.settings.size, script.env_params.max_steps_in_episode) == (12, 20)


def test_curves_show_greedy_play_and_a_baseline_on_the_runs_game(life_run, tmp_path):
    oddly_named = dataclasses.replace(life_run, folder=tmp_path / r"_$\oops$")
    figure = jaxlife.plot_runs([oddly_named, "life-random"], tmp_path / "a.svg", measure="lifetime")
    lines = {line.get_label().strip(): line for line in figure.axes[0].lines}
    greedy = [row["eval_length"] for row in life_run.metrics if "eval_length" in row]
    assert list(lines[r"_\$\oops\$"].get_ydata()) == greedy
    assert 5 < lines["life-random"].get_ydata()[0] < 20
    for wrong, cause in (
        ({"measure": "scor"}, "unknown measure"),
        ({"labels": ["a", "b"]}, "one label"),
    ):
        with pytest.raises(jaxlife.UsageError, match=cause):
            jaxlife.plot_runs([life_run], **wrong)
    with pytest.raises(jaxlife.UsageError, match="plays snake"):
        jaxlife.plot_runs([life_run, "snake-greedy"])


def test_smoothing_averages_neighbours(life_run):
    line = jaxlife.plot_runs([life_run], measure="reward_per_step", smooth=3).axes[0].lines[0]
    rewards = [row["reward_per_step"] for row in life_run.metrics]
    assert line.get_ydata()[1:-1] == pytest.approx(np.convolve(rewards, np.ones(3) / 3, "valid"))


def test_a_mean_over_finished_games_is_drawn_only_where_it_is_fair():
    def drawn(games, lengths):
        pairs = enumerate(zip(games, lengths, strict=True), 1)
        rows = [{"steps": 1000 * i, "games": n, "length": x if n else None} for i, (n, x) in pairs]
        return np.nan_to_num(
            Curve([rows], envs=10).finished_games("length", "steps")[1][0]
        ).tolist()

    assert drawn([50, 50, 0, 50], [20] * 4) == [20, 20, 0, 20]  # a gap is not joined
    assert drawn([50] * 4 + [10, 10, 10], [20] * 4 + [80, 120, 100]) == [20] * 4 + [100]  # pooled
    assert drawn([50, 25], [20, 5]) == [20, 0]  # most steps were in games that go on
    assert drawn([20, 20], [50, 50]) == [0, 50]  # at first a game is as long as the clock allows


def test_a_legend_says_what_differs_and_fits(life_run, tmp_path):
    def run(name, **changes):
        config = life_run.config.replace(**changes)
        rows = [row | {"member": i} for row in life_run.metrics for i in range(config.member_count)]
        return dataclasses.replace(life_run, config=config, folder=tmp_path / name, metrics=rows)

    def labels(figure):
        return [text.get_text() for text in figure.legends[0].get_texts()]

    pair = [run("life-default-20270101-120000"), run("life-default-20270101-120100", gamma=0.5)]
    assert labels(jaxlife.plot_runs(pair, measure="loss")) == ["gamma=0.9", "gamma=0.5"]
    assert labels(jaxlife.plot_runs(pair, measure="loss", labels=["a", "b"])) == ["a", "b"]
    sweep = {"final_learning_share": (0.125, 0.25), "max_gradient_norm": (1000, 2000)}
    figure = jaxlife.plot_runs([run("a-long-name-" * 5, sweep=sweep)], measure="loss")
    as_bytes(figure, "png")
    box = figure.legends[0].get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.width


def test_a_legend_names_each_mark_in_its_own_colour_and_says_what_was_smoothed(life_run):
    rows = [row | {"member": i} for row in life_run.metrics for i in range(2)]
    run = dataclasses.replace(life_run, config=life_run.config.replace(seeds=2), metrics=rows)
    figure = jaxlife.plot_runs([run], measure="return", smooth=3)
    (legend,) = figure.legends
    words = " ".join(text.get_text() for text in (legend.get_title(), *legend.get_texts()))
    assert all(x in words for x in ("mean of up to 3", "greedy", "exploring", "highest seed"))
    drawn = {line.get_color() for line in figure.axes[0].lines}
    assert {line.get_color() for line in legend.findobj(Line2D)} == drawn


def test_the_first_evaluations_come_early_enough_to_show_the_rise():
    timetable = Timetable(jaxlife.configure("life", steps=4480 * 8, num_envs=8, evaluations=10))
    due = np.flatnonzero(np.diff([timetable.evaluations_by(t, 0) for t in range(4481)])) + 1
    assert due.tolist() == [10, 40, 160, *range(640, 4481, 640)]
    assert all(timetable.ticks_to_next_row(tick - 1) == 1 for tick in due)


@pytest.mark.parametrize(
    "titles", [("grön", "grün"), ("緑", "赤"), ("runs/" * 30 + "a", "runs/" * 30 + "b")], ids=ascii
)
def test_titles_that_differ_are_drawn_differently(titles):
    policy = jaxlife.load_policy("life-random")
    moment = playback.Moment(policy.env.reset(jax.random.key(0))[1], {"length": 0})
    assert len({gif.draw_panel(policy, title, moment, False).tobytes() for title in titles}) == 2
