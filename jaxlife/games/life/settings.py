"""Life's settings. `LifeNumbers` holds the traced ones, which live in `params`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from jaxlife.errors import UsageError, require
from jaxlife.settings.agent import NetworkSettings
from jaxlife.settings.checking import Count, Fraction, Number

LARGEST_SIZE, TIME_LIMIT = 4096, 500
RULE_NAMES = {
    **dict.fromkeys(("LIFE", "CONWAY", "CONWAYSLIFE", "GAMEOFLIFE", "CONWAYSGAMEOFLIFE"), "B3/S23"),
    **dict.fromkeys(("DAYNIGHT", "DAYANDNIGHT"), "B3678/S34678"),
    "HIGHLIFE": "B36/S23",
    "SEEDS": "B2/S",
    "LIFEWITHOUTDEATH": "B3/S012345678",
    "34LIFE": "B34/S34",
    "2X2": "B36/S125",
    "DIAMOEBA": "B35678/S5678",
    "MAZE": "B3/S12345",
    "MORLEY": "B368/S245",
    "REPLICATOR": "B1357/S1357",
}
RULE_SPELLINGS = (
    r"B(?P<b>[0-8]*)[/_]?S(?P<s>[0-8]*)",
    r"S(?P<s>[0-8]*)[/_]?B(?P<b>[0-8]*)",
    r"(?P<s>[0-8]*)/(?P<b>[0-8]*)",  # the older notation has survival first
)


def parse_rule(rule: str) -> tuple[frozenset[int], frozenset[int]]:
    """The neighbour counts at which a cell is born, and survives, under a rule such as B36/S23."""
    text = RULE_NAMES.get(re.sub(r"[ &'’_-]", "", rule.upper()), rule.upper().replace(" ", ""))
    match = next(filter(None, (re.fullmatch(x, text) for x in RULE_SPELLINGS)), None)
    if match is None:
        raise UsageError(
            f"rule {rule!r} is not a Life-like rule: write the neighbour counts (0-8) "
            "for birth and survival, as in B3/S23, or a name such as HighLife"
        )
    return frozenset(map(int, match["b"])), frozenset(map(int, match["s"]))


@dataclass(frozen=True)
class LifeNumbers:
    density: Fraction = 0.4
    """Chance that a cell is alive at reset."""
    horizon: Number = 500.0
    """Extinction on step t costs community area × horizon / (1 + t)."""


@dataclass(frozen=True)
class LifeSettings(LifeNumbers):
    """The Game of Life."""

    size: Annotated[int, Ge(3), Le(LARGEST_SIZE)] = 50
    """Side of the torus."""
    sight: Count = 20
    """Side of the central window that the agent sees."""
    community: Count = 4
    """Side of the central square that the agent keeps alive."""
    rule: str = "B3/S23"
    """Neighbour counts for birth and survival, or a rule's name, such as HighLife."""
    kernel: Literal["packed", "conv"] = "packed"
    """Bitwise adders, or a plain convolution. The results are identical."""

    def __post_init__(self) -> None:
        require(
            self.community <= self.sight,
            f"community ({self.community}) is larger than the sight window ({self.sight}): "
            "lower community or raise sight",
        )
        require(
            self.sight <= self.size,
            f"sight ({self.sight}) is larger than the world ({self.size}): "
            "lower sight or raise size",
        )
        parse_rule(self.rule)


@dataclass(frozen=True)
class LifeNetworkSettings(NetworkSettings):
    """The Q-network."""

    architecture: Literal["mlp", "cnn", "afterstate", "study-cnn", "dense-conv"] = "mlp"  # type: ignore[assignment]
    """An MLP; a CNN; an MLP that is shown the board after each action, computed by the rule; the
    study's CNN; or its proposal, a dense layer and then convolutions."""
    plies: Literal[1, 2] = 1
    """With afterstates: the actions after which the boards are valued. 2 is 16 times the work."""
    all_views: bool = False
    """Outside training, play by the mean of the values for each rotation and reflection."""


@dataclass(frozen=True)
class LifeAids:
    """Aids in training. Every evaluation plays the real game, without them."""

    symmetry: bool = False
    """Learn from each step under a random rotation or reflection. If the community is off centre
    in the window, this and all_views only swap rows with columns."""


def default_preset(game: Mapping[str, Any], has_pictures: bool) -> tuple[str, str]:
    return "afterstates", "it learns fastest"


def idle_settings(config: Any) -> dict[str, str]:
    network, game, idle = config.network, config.game, {}
    if network.architecture == "study-cnn":
        idle["hidden"] = "the study-cnn architecture has fixed layers"
    if network.architecture != "afterstate":
        idle["plies"] = "the architecture is not afterstate"
    else:
        for name in ("bins", "dueling", "input_activation", "scale_inputs", "scale_by"):
            idle[name] = "the afterstate architecture values one computed board at a time"
        margins = (network.crop or game.community + 2) - game.community
        if margins < 2 or margins % 2:
            idle["crop"] = "afterstates are wider than the community by 2, 4, 6 or more cells"
    return idle
