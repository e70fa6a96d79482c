"""Which games a GIF or a page shows, and their pictures."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxlife.agents.contract import can_be_drawn, name_of
from jaxlife.agents.evaluation import evaluate_policy
from jaxlife.agents.loading import as_policy
from jaxlife.agents.policy import Policy
from jaxlife.agents.statistics import with_search
from jaxlife.errors import require

MOST_GAMES = 16
GAMES_SEARCHED = 1000  # for a lost one
NOT_LOST = ("limit", "win")


def titled(policies: Any, games: int) -> dict[str, Policy]:
    """From one agent, or a dict of them."""
    if not isinstance(policies, Mapping):
        policies = {str(policies) if isinstance(policies, str | os.PathLike) else "agent": policies}
    require(
        0 < len(policies) * games <= MOST_GAMES,
        f"1 to {MOST_GAMES} games can be shown together: lower games",
    )
    loaded = {str(title): as_policy(policy) for title, policy in policies.items()}
    for policy in loaded.values():
        require_drawable(policy.env)
    return {with_search(title, policy.search): policy for title, policy in loaded.items()}


def require_drawable(env: Any) -> None:
    require(
        can_be_drawn(env),
        f"{name_of(env)} cannot be drawn: it needs a method "
        "`render(state, params, action=None)` that gives uint8[height, width, 3]",
    )


def picture_of(policy: Policy, state: Any, action: int | None) -> np.ndarray:
    picture = np.asarray(policy.env.render(state, policy.env_params, action=action))
    require(
        picture.dtype == np.uint8 and picture.ndim == 3 and picture.shape[2] == 3 and picture.size,
        f"{name_of(policy.env)}.render gave {picture.dtype}{list(picture.shape)}: "
        "it must give uint8[height, width, 3]",
    )
    return picture


def chosen_games(
    policies: Mapping[str, Policy], games: int, seed: int, lost: bool
) -> Iterator[tuple[str, Policy, int]]:
    """Each title and policy, with the number of each of its games."""
    for title, policy in policies.items():
        for game in lost_games(policy, seed, games, title) if lost else range(games):
            yield title, policy, game


def lost_games(policy: Policy, seed: int, count: int, name: str) -> list[int]:
    """The numbers of the first games that were neither won nor cut off."""
    for searched in (32, GAMES_SEARCHED):
        evaluation = evaluate_policy(policy, searched, seed)
        causes = np.array(evaluation.causes)[evaluation.games["cause"]]
        lost = np.flatnonzero(~np.isin(causes, NOT_LOST))
        if len(lost) >= count:
            break
    require(
        len(lost) >= count,
        f"{name} lost {len(lost)} of {GAMES_SEARCHED:,} games: try another seed or a harder game",
    )
    return lost[:count].tolist()
