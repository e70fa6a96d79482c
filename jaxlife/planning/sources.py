"""What a new run takes over from an env object, or from the agent that it starts from."""

from collections.abc import Mapping
from typing import Any

from jaxlife import suites
from jaxlife.agents import contract
from jaxlife.agents.inputs import has_pictures
from jaxlife.agents.loading import Agent, find_agent, require_one_member
from jaxlife.agents.task import build_env, build_task, entry_for, game_of, game_settings
from jaxlife.config import CUSTOM, Config
from jaxlife.config.own import Own
from jaxlife.errors import require
from jaxlife.games import GAMES, GameEntry, entry_of
from jaxlife.settings.checking import field_names

# With these, another agent's Q-values would mean something else.
VALUE_SETTINGS = {"gamma", "at_time_limit", "reward_scale", "penalty_scale"}
VALUE_SETTINGS |= {"reward_floor", "reward_ceiling"}


def look_at(env: Any, own: Own, given: Mapping[str, Any]) -> tuple[GameEntry, bool, dict]:
    """The env's entry, whether it shows pictures, and the settings that are inherited."""
    source = _trained_agent(given["init_from"]) if given.get("init_from") else None
    if own.env is not None:
        contract.check_is_env(suites.adapted(own.env, own.env_params)[0])
        entry = entry_for(own.env)
    else:
        entry = entry_of(env or (source.config.env if source else next(iter(GAMES))))
    inherited = _kept_from(source, entry, own, given) if source else {}
    inherited |= game_settings(own, entry)
    if not entry.is_game:
        played = build_env(Config.from_flat({"env": entry.name, "preset": ""}), own)
        return entry, has_pictures(*played, given.get("picture_axes", "auto")), inherited
    if own.env is not None and game_of(own.env) is not own.env:
        inherited |= vars(entry.aids())  # they cannot reach through a wrapper
    return entry, False, inherited


def _kept_from(source: Agent, entry: GameEntry, own: Own, given: Mapping) -> dict[str, Any]:
    trained = source.get_config(own).member(0)
    require(
        trained.env == entry.name or CUSTOM in (trained.env, entry.name),
        f"{source.name} plays {trained.env}, and not {entry.name}: choose that env",
    )
    own.require_to_play(source.custom, source.name)
    kept = {*VALUE_SETTINGS, "max_steps_in_episode", "frames"}
    if "objective" not in given:
        own.require({"objective"} & {*source.custom}, source.name)
    if given.get("objective", trained.learner.objective) == trained.learner.objective != CUSTOM:
        kept |= {"objective", *trained.objective_numbers}
    if own.network is None:
        kept |= set(field_names(trained.network)).intersection(field_names(entry.network))
    kept |= set(field_names(trained.game)) if trained.env == entry.name else set()
    return {name: trained.flat()[name] for name in kept}


def _trained_agent(name: str) -> Agent:
    source = find_agent(name)
    require(source.folder, f"{name} is a script, with no weights: start from a trained agent")
    require_one_member(source)
    return source


def first_weights(config: Config, own: Own) -> Any:
    """Those that `init_from` names, once they are known to fit; otherwise None."""
    if config.run.init_from is None:
        return None
    source = _trained_agent(config.run.init_from)
    assert source.folder
    before, now = source.get_config(own).flat(), config.flat()
    for name in ("frames", *config.entry.fixed_by_training, *field_names(config.network)):
        require(
            name in ("precision", "all_views") or before.get(name, now[name]) == now[name],
            f"the weights of {source.name} do not fit: its {name} is {before.get(name)!r}, and not "
            f"{now[name]!r}. Keep that, or train from nothing",
        )
    return source.folder.weights().fitted_to(build_task(config, own).weight_shapes, source.name)
