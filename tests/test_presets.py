"""One flag changes one thing, apart from what the scaling rule names."""

import itertools
import typing

import numpy as np
import pytest

import jaxlife
from jaxlife.cli.train_flags import parse
from jaxlife.config import groups_of
from jaxlife.games import entry_of
from jaxlife.planning.presets import presets_of, settings_of
from jaxlife.planning.scaling import Sizes
from jaxlife.settings.checking import field_names
from jaxlife.studies.plan import read_study

PRESETS = [
    (env, name) for env in ("life", "snake", "Catch-bsuite") for name in presets_of(entry_of(env))
]
SCALED = [(env, name) for env, name in PRESETS if "scaling" in presets_of(entry_of(env))[name]]
WIDTH = {"update_every", "batch_size", "learning_rate", "polyak"}
FOLLOWERS = {
    "steps": WIDTH | {"num_envs"},
    "num_envs": WIDTH | {"steps", "buffer_size"},
    "batch_size": {"learning_rate"},
    "buffer_size": {"batch_size", "learning_rate"},
    "devices": WIDTH | {"num_envs"},  # only by rounding
}
OTHER_VALUES = {
    "rule": ["B2/S"],
    "sweep": [{"gamma": (0.5, 0.9)}],
    "grow_at": [(3,)],
    "hidden": [(3,)],
}


@pytest.fixture(autouse=True)
def no_look_at_the_env(monkeypatch):
    """It finds the same thousands of times."""
    real = pytest.importorskip("jaxlife.planning.sources").look_at

    def look_at(env, own, given):
        return (entry_of(env), False, {}) if env == "Catch-bsuite" else real(env, own, given)

    monkeypatch.setattr("jaxlife.planning.sources.look_at", look_at)


def other_values(name, value, hint):
    if name in OTHER_VALUES or typing.get_origin(hint) is typing.Literal:
        return OTHER_VALUES.get(name) or typing.get_args(hint)
    if isinstance(value, bool):
        return [not value]
    return [value + 2, 16 * value + 1, value // 16 + 1, 0.5] if value else [2, 0.5]


@pytest.mark.parametrize(("env", "preset"), PRESETS)
def test_each_setting_moves_nothing_else_but_what_the_scaling_rule_names(env, preset):
    usual, changed = jaxlife.configure(env, preset).flat(), set()
    assert usual == settings_of(entry_of(env), preset)
    hints = {
        n: x for g in groups_of(entry_of(env)).values() for n, x in typing.get_type_hints(g).items()
    }
    for name in hints.keys() - {"init_from", "objective"}:  # these bring settings with them
        assert jaxlife.configure(env, preset, **{name: usual[name]}).flat() == usual
        for value in other_values(name, usual[name], hints[name]):
            try:
                flat = jaxlife.configure(env, preset, **{name: value}).flat()
            except jaxlife.UsageError:
                continue
            followers = FOLLOWERS.get(name, set()) if (env, preset) in SCALED else set()
            assert {n for n in flat if flat[n] != usual[n]} <= {name} | followers
            assert flat[name] == value
            changed |= {name} if value != usual[name] else set()
    assert len(changed) > 0.75 * len(hints)  # the rest have no effect under this preset
    assert FOLLOWERS.keys() == set(field_names(Sizes))


@pytest.mark.parametrize(("env", "preset"), SCALED)
@pytest.mark.parametrize("name", ["steps", "num_envs", "batch_size"])
def test_the_scaling_rule_has_no_jumps(env, preset, name):
    """A step of 4% moves nothing by more than that and rounding."""
    values = np.unique(
        np.round(1.04 ** np.arange(100, 480 if name == "steps" else 260)).astype(int)
    )
    flats = [jaxlife.configure(env, preset, **{name: int(x)}).flat() for x in values]
    for a, b in itertools.pairwise(flats):
        most = b[name] / a[name] + 0.01
        assert all(1 / most <= b[n] / a[n] <= most for n in FOLLOWERS[name])
        typed_out = {n: a[n] for n in FOLLOWERS[name] | {name}}
        assert a[name] % 7 or jaxlife.configure(env, preset, **typed_out).flat() == a


@pytest.mark.parametrize(
    ("settings", "preset"),
    [
        ({"size": 10, "foods": 5, "steps": 100_000}, "coached"),
        ({"size": 15}, "lookahead"),
        ({"obstacles": 3}, "lookahead"),
        ({"poisons": 1}, "lookahead"),
        ({"size": 33}, "uncoached"),
        ({"observation": "local"}, "uncoached"),
        ({"observation": "features"}, "short-sighted"),
        ({"observation": "coordinates", "poisons": 1}, "short-sighted"),
        ({"observation": "grid"}, "coached-grid"),
        ({"observation": "grid", "size": 9}, "grid"),
    ],
    ids=str,
)
def test_the_default_is_a_named_preset_and_a_named_one_never_switches(settings, preset):
    assert jaxlife.configure("snake", **settings) == jaxlife.configure("snake", preset, **settings)
    assert jaxlife.configure("snake", "best", **settings).aids.street_fine == 30


def test_init_from_has_one_meaning(tmp_path):
    config, usual = jaxlife.configure(init_from="life-unaided"), jaxlife.configure("life").learner
    assert (config.network.architecture, config.learner.gamma) == ("cnn", 0.95)
    assert config.learner.epsilon_start == usual.epsilon_end
    assert config.learner.learning_rate == usual.learning_rate / 4
    study = 'env = "life"\nagents.a.init_from = "life-unaided"\nexperiments.b.agents = ["a"]'
    (tmp_path / "a.toml").write_text(study)
    assert read_study(tmp_path / "a.toml").config("a").learner == config.learner
    with pytest.raises(jaxlife.UsageError, match="pass it to `configure`"):
        jaxlife.train_agent(jaxlife.configure("life"), init_from="life-best")


def test_a_flag_about_the_target_network_does_not_turn_it_on():
    assert jaxlife.configure("Breakout-MinAtar", double=False) == jaxlife.configure(
        "Breakout-MinAtar"
    )


def test_a_preset_brings_the_numbers_of_its_update_rule():
    assert jaxlife.configure("snake", "best").flat()["alpha"] == 0.9
    assert parse(["--env", "snake", "--preset", "best", "--alpha", "0.5"])[1]["alpha"] == 0.5
    assert "alpha" not in jaxlife.configure("snake", "best", objective="dqn").flat()
