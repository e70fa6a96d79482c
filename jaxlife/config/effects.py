"""A setting that would have no effect is refused."""

from collections.abc import Mapping
from typing import Any

from jaxlife.config import Config
from jaxlife.errors import require


def require_effect(
    config: Config, given: Mapping[str, Any], before: Mapping[str, Any], swept: bool = True
) -> None:
    """Refuse any of `given` that differs from its value `before`, and yet would do nothing."""
    each = [idle_settings(member) for member in config.first_members()]
    idle, now = {n: x for n, x in each[0].items() if all(n in own for own in each)}, config.flat()
    sweep = config.run.sweep if swept else {}
    for name in (*given, *sweep):
        require(
            name not in given or name not in sweep,
            f"{name} is both set and swept: remove one of the two",
        )
        require(
            name not in idle or (now[name] == before[name] and name not in sweep),
            f"{name} would have no effect, as {idle.get(name)}: remove it, or change that",
        )
    require(
        not config.run.keep_best or config.run.evaluations,
        "keep_best chooses by the greedy evaluations: set evaluations to 1 or more",
    )


def idle_settings(config: Config) -> dict[str, str]:
    """The settings that would do nothing under `config`, each with the reason."""
    network, learner, rule = config.network, config.learner, config.learner.objective
    layers = network.hidden or network.architecture not in ("mlp", "afterstate")
    is_level = learner.epsilon_start == learner.epsilon_end
    is_sudden = learner.epsilon_fraction == 0 and not learner.epsilon_games
    only_stored = learner.stored_targets and rule in ("dqn", "hl_gauss")
    is_unbiased = learner.candidates == learner.n_step == 1
    cases = [
        (learner.candidates == 1, "candidates is 1", "priority_exponent priority_correction"),
        (learner.priority_exponent == 0, "priority_exponent is 0", "priority_correction"),
        (is_unbiased and learner.anneal_bias, "candidates and n_step are 1", "anneal_bias"),
        (learner.epsilon_games, "epsilon_games is set", "epsilon_fraction"),
        (is_level, "epsilon_start equals epsilon_end", "epsilon_fraction epsilon_games"),
        (is_sudden, "epsilon_fraction is 0", "epsilon_start"),
        (is_level and learner.epsilon_end == 0, "ε is 0", "epsilon_hold epsilon_spread"),
        (is_level and learner.epsilon_end == 1, "ε is 1", "epsilon_spread"),
        (learner.num_envs == 1, "there is only one env", "epsilon_hold epsilon_spread"),
        (learner.penalty_scale == 1, "penalty_scale is 1", "penalty_warmup"),
        (network.bins, "histograms always start level", "start_at_zero"),
        (
            network.architecture == "afterstate",
            "the afterstate network has no head",
            "start_at_zero",
        ),
        (not network.bins, "bins is not set", "largest_value"),
        (rule in ("hl_gauss", "custom"), f"the objective is {rule}", "loss"),
        (rule in ("munchausen", "custom"), f"the objective is {rule}", "double"),
        (learner.gamma == 0, "gamma is 0", "td_lambda polyak target_every double"),
        (config.entry.is_game, f"{config.env}'s axes are known", "picture_axes"),
        (learner.n_step == 1, "n_step is 1", "td_lambda"),
        (not learner.target_network, "target_network is off", "polyak target_every double"),
        (learner.stored_targets, "stored_targets is on", "double"),
        (only_stored, "stored_targets is on", "target_network polyak target_every"),
        (not layers, "there is no hidden layer", "activation layer_norm he_init"),
        (not network.scale_inputs, "scale_inputs is off", "scale_by"),
        (config.entry.is_game, f"{config.env} has no Discrete observation", "one_hot"),
    ]
    idle = {name: reason for holds, reason, names in cases if holds for name in names.split()}
    return idle | config.entry.idle_settings(config)
