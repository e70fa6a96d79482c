"""The parts of a run that a user gave as Python objects, which a run folder cannot hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from jaxlife.config import Config, find_replaced_settings
from jaxlife.errors import require


@dataclass(frozen=True)
class Own:
    env: Any = None
    env_params: Any = None
    network: Any = None
    optimizer: Any = None
    loss: Any = None
    exploration: Any = None
    objective: Any = None

    @property
    def names(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    def require(self, names: Iterable[str], owner: object) -> None:
        for name in names:
            require(
                name in self.names,
                f"{owner} was trained with its own {name}, which a folder cannot hold: "
                f"pass it again from Python, as `{name}=` to `load_policy`, `compare_agents`, "
                "`train_agent` or `resume_training`",
            )

    def require_to_play(self, names: Iterable[str], owner: object) -> None:
        self.require([name for name in names if name in ("env", "env_params", "network")], owner)

    def require_effect(self, given: Iterable[str], config: Config) -> None:
        replaced = find_replaced_settings(config.entry, self.names)
        for name in given:
            require(
                name not in replaced,
                f"{name} would have no effect beside your own {replaced.get(name)}: remove it",
            )
