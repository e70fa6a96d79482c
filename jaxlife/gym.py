"""Gymnasium adapters: `gymnasium.make("jaxlife/Life-v0")` and `gymnasium.make_vec(...)`.

Both take the settings of `jaxlife.make`, speak NumPy, and on a game's last step return that game's
last observation. They play on the CPU, and leave an accelerator to the learner.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jax import lax

from jaxlife import envs
from jaxlife.errors import UsageError, require
from jaxlife.primitives import hosts
from jaxlife.primitives.bundles import Bundle, Layout
from jaxlife.primitives.episodes import NO_LIMIT
from jaxlife.primitives.hashing import random_words
from jaxlife.primitives.inline import ON_ONE_CORE, Inline, jit_on_cpu
from jaxlife.primitives.sparse import replace_where
from jaxlife.system.memory import bytes_of

RENDERING = {"render_modes": ["rgb_array"], "render_fps": 12}
# Of states and observations. Up to here, one game after another in this thread is the fastest.
SMALL_BYTES = 2**18
ONE_CORE_BYTES = 2**22  # and up to here, more cores cost more than they give


class _Programs:
    """The compiled calls for a batch of games of `shape`, which is `()` for a single one."""

    @hosts.on_the_cpu()
    def __init__(self, env: Any, shape: tuple[int, ...]) -> None:
        self.env, self.params, self.shape = env, env.default_params, shape
        one = jax.eval_shape(self._reset_one, np.zeros(2, np.uint32))
        size = math.prod(shape) * bytes_of(one)
        self.is_small = size <= SMALL_BYTES
        actions, seeds = np.zeros(shape, np.int32), np.zeros((*shape, 2), np.uint32)
        carry = jax.eval_shape(self._each(self._reset_one), seeds)[0]
        self.carry, self.outcome = map(
            Layout, jax.eval_shape(self._each(self._step_one), carry, actions)
        )
        options = ON_ONE_CORE if size <= ONE_CORE_BYTES else None
        for_many = functools.partial(jit_on_cpu, compiler_options=options)
        jit: Callable = Inline if self.is_small else for_many
        self.reset, self.step = jit(self._reset), jit(self._step, donate_argnums=0)

    def _each(self, function: Callable) -> Callable:
        if self.is_small and self.shape:
            return lambda *batches: lax.map(lambda args: function(*args), batches)
        return jax.vmap(function) if self.shape else function

    def _reset_one(self, seed: jax.Array, board: Any = None) -> tuple:
        env = self.env
        state = env.start(seed, self.params) if board is None else env.state_from_board(board)
        return (~seed, state, jnp.int32(0)), env.get_obs(state, self.params)

    def _step_one(self, carry: tuple, action: jax.Array) -> tuple:
        (seed, state, endings), env, params = carry, self.env, self.params
        was_over = endings > 0  # a word, as the rest are, since those pack fastest
        later, now = random_words(seed, np.arange(4).reshape(2, 2))
        state, reward, terminated, info = env.advance(now, state, action, params)
        outcome = reward.astype(jnp.float32), terminated, env.is_truncated(state, params), info
        outcome = jax.tree.map(lambda x: jnp.where(was_over, jnp.zeros_like(x), x), outcome)
        state = replace_where(was_over, state, env.start, now, params)
        endings = jnp.int32(outcome[1] | outcome[2])
        return (later, state, endings), (env.get_obs(state, params), *outcome)

    def _reset(self, seeds: jax.Array, board: Any) -> tuple:
        carry, obs = self._each(functools.partial(self._reset_one, board=board))(seeds)
        return self.carry.pack(carry), obs

    def _step(self, carry: Bundle, actions: jax.Array) -> tuple[Bundle, Bundle]:
        carry, outcome = self._each(self._step_one)(self.carry.unpack(carry), actions)
        return self.carry.pack(carry), self.outcome.pack(outcome)


_programs_for = functools.lru_cache(maxsize=16)(_Programs)


class _Batch:
    """Games stepped together. One that ended is reset by its next step, which pays nothing."""

    @hosts.on_the_cpu()
    def __init__(
        self, game: str, shape: tuple[int, ...], render_mode: str | None, settings: dict[str, Any]
    ) -> None:
        require(
            render_mode in (None, "rgb_array"), f"render_mode is {render_mode!r}: use rgb_array"
        )
        self.env, params = envs.make(game, **settings)
        space = self.env.observation_space(params)
        high = np.broadcast_to(space.high, space.shape).astype(np.uint8)
        self.observation_space = gymnasium.spaces.Box(np.zeros_like(high), high, dtype=np.uint8)
        self.action_space: Any = gymnasium.spaces.Discrete(self.env.num_actions)
        self.shape, self.actions = shape, self.env.num_actions
        self.carry: Any = None

    @functools.cached_property
    def programs(self) -> _Programs:
        return _programs_for(self.env, self.shape)

    def __getstate__(self) -> dict[str, Any]:
        """For a copy or a pickle. It has its own carry, which the next step overwrites."""
        state = {name: x for name, x in vars(self).items() if name != "programs"}
        return state | {"carry": jax.tree.map(np.array, self.carry)}

    @hosts.on_the_cpu()
    def reset(self, seeds: np.ndarray, options: dict | None) -> np.ndarray:
        require(
            os.getpid() == envs.IMPORTING_PROCESS,
            "JAX cannot run in a forked process. Use `gymnasium.make_vec` without a "
            "vectorization_mode, which is also far faster; or pass `context='spawn'` to "
            "AsyncVectorEnv, in `vector_kwargs` for make_vec",
        )
        known = ["board"] * hasattr(self.env, "state_from_board")
        for name in (options or {}).keys() - known:
            raise UsageError(f"reset has no option {name!r}: it takes {', '.join(known) or 'none'}")
        board = np.asarray(options["board"]) if options else None
        self.carry, obs = self.programs.reset(seeds, board)
        return np.array(obs)

    def step(self, given: Any) -> tuple:
        require(self.carry is not None, "call reset before step")
        actions, programs = np.asarray(given), self.programs
        is_whole = actions.shape == self.shape and actions.dtype.kind in "iu"
        if not is_whole or _largest(actions) >= self.actions:
            raise UsageError(f"an action is one integer from 0 to {self.actions - 1}, not {given}")
        self.carry, outcome = programs.step(self.carry, actions.astype(np.int32))
        return programs.outcome.read(outcome)

    @hosts.on_the_cpu()
    def render(self) -> list[np.ndarray]:
        require(self.carry is not None, "call reset before render")
        states = jax.tree.map(np.asarray, self.programs.carry.read(self.carry)[1])
        return [
            self.env.render(jax.tree.map(lambda x, i=i: x[i], states))
            for i in np.ndindex(self.shape)
        ]


def _largest(actions: np.ndarray) -> int:
    """As unsigned, so a negative number is huge. NumPy's `argmax` is much quicker than `max`."""
    flat = actions.astype(np.uint64).ravel()
    return flat[flat.argmax()]


def _seeds(generator: np.random.Generator, *shape: int) -> np.ndarray:
    return generator.integers(2**32, size=(*shape, 2), dtype=np.uint32)


class GameEnv(gymnasium.Env):
    """One game."""

    metadata = RENDERING

    def __init__(
        self,
        game: str,
        render_mode: str | None = None,
        registered_limit: int | None = None,
        **settings: Any,
    ) -> None:
        """`gymnasium.make` wraps this in a `TimeLimit`, by default of `registered_limit` steps."""
        if registered_limit:
            limit = settings.setdefault("max_steps_in_episode", NO_LIMIT)
            require(
                limit == NO_LIMIT or limit <= registered_limit,
                f"Gymnasium's TimeLimit would end the game after {registered_limit} steps: "
                f"pass max_episode_steps={limit} in place of max_steps_in_episode",
            )
        self._batch = _Batch(game, (), render_mode, settings)
        self.render_mode = render_mode
        self.observation_space = self._batch.observation_space
        self.action_space = self._batch.action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        return self._batch.reset(_seeds(self.np_random), options), {}

    def step(self, action: Any) -> tuple:
        return self._batch.step(action)

    def render(self) -> Any:
        return self._batch.render()[0] if self.render_mode else None


class GameVectorEnv(VectorEnv):
    """Many games in one compiled step, with Gymnasium's next-step autoreset."""

    metadata: ClassVar = RENDERING | {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        game: str,
        num_envs: int = 1,
        render_mode: str | None = None,
        registered_limit: int | None = None,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        require(num_envs >= 1, f"num_envs is {num_envs}, but should be 1 or more")
        if max_episode_steps not in (None, registered_limit):  # no wrapper sees to it here
            limit: Any = NO_LIMIT if max_episode_steps == -1 else max_episode_steps
            settings["max_steps_in_episode"] = min(
                limit, settings.get("max_steps_in_episode", limit)
            )
        self._batch = _Batch(game, (num_envs,), render_mode, settings)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space = self._batch.observation_space
        self.single_action_space = self._batch.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple:
        """With a list of seeds, each game starts as a single env does from its seed."""
        each = [None if x is None else int(x) for x in np.ravel(np.array(seed, object))]
        require(
            np.ndim(seed) == 0 or len(each) == self.num_envs,
            f"{len(each)} seeds for {self.num_envs} envs: give one for each, or just one",
        )
        super().reset(seed=each[0])
        seeds = _seeds(self.np_random, self.num_envs)
        for index, own in enumerate(each):
            if own is not None:
                seeds[index] = _seeds(gymnasium.utils.seeding.np_random(own)[0])
        return self._batch.reset(seeds, options), {}

    def step(self, actions: Any) -> tuple:
        *outcome, info = self._batch.step(actions)
        everywhere = np.ones(self.num_envs, bool)
        return *outcome, info | {f"_{name}": everywhere for name in info}

    def render(self) -> Any:
        return tuple(self._batch.render()) if self.render_mode else None
