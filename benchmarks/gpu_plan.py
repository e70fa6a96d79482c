"""What a run would do on an H100, found by compiling for one. No card is needed.

Nothing runs, so these are counts and never times. docs/speed.md says how to install the compiler.
"""

import json as json_format
import math
import os
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import tyro
from hlo import Program, scalar_moves

import jaxlife
from jaxlife import cli
from jaxlife.errors import UsageError, require

CARD = "NVIDIA H100 80GB HBM3"
DEVICE_INFO = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 85_049_802_752,
    "memory_bandwidth": 3_352_320_000_000,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9}",
}


def absent_card() -> Any:
    import jax
    from jax.experimental import topologies

    install = " ".join(f"jax-cuda13-{part}=={version('jax')}" for part in ("plugin", "pjrt"))
    require(shutil.which("ptxas"), "there is no `ptxas` on the PATH: see docs/speed.md")
    fields = " ".join(f"{name}: {value}" for name, value in DEVICE_INFO.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "{CARD}" gpu_device_info {{{fields}}} '
        "runtime_version {major: 13} dnn_version_info {major: 9 minor: 22}"
    )
    jax.devices()  # loads the plugin
    try:
        options = {"target_config": target, "topology": "1x1x1"}
        return topologies.get_topology_desc("h100", "cuda", **options).devices[0]
    except (RuntimeError, NotImplementedError) as error:
        raise UsageError(
            f"XLA's GPU compiler is missing ({error}): `pip install --no-deps --target .gpu-plan "
            f"{install}`, and set PYTHONPATH=.gpu-plan"
        ) from None


def on_card(traced: Any) -> Any:
    from jaxlife.primitives.compiling import GPU_OPTIONS

    return traced.lower().compile(GPU_OPTIONS)


def env_counts(trainer: Any, card: Any) -> dict[str, Any]:
    """One step of the game alone, with its reset and its observation."""
    import jax

    from jaxlife.primitives.hosts import make_device_sharding

    env, params, count = trainer.task.env, trainer.task.params, trainer.config.learner.num_envs
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), count))
    states = jax.eval_shape(jax.vmap(env.reset, (0, None)), keys, params)[1]
    step = jax.jit(
        lambda *inputs: jax.vmap(env.step, (0, 0, 0, None))(*inputs)[:5],
        out_shardings=make_device_sharding(card),
    )
    actions = jax.ShapeDtypeStruct((count,), "int32")
    program = Program(on_card(step.trace(keys, states, actions, params)).as_text())
    return {"env_operations_per_step": round(program.cost(program.entry).operations / count)}


def evaluation_counts(trainer: Any, card: Any, moves: int) -> dict[str, Any]:
    """For a run that trains so fast that all its evaluations are played at its end."""
    from jaxlife.agents import evaluation, tables
    from jaxlife.runs.evaluator import agent_of

    with mock.patch.object(evaluation, "_is_on_a_cpu", lambda: False):
        agent, seating = agent_of(trainer)
    order, actions = evaluation.order_shapes(agent, card), trainer.learner.actions
    traced = evaluation.traced_evaluation(agent.actor, agent.env, actions, seating, order)[1]
    program, run = Program(on_card(traced).as_text()), trainer.config.run
    one_round = program.cost(program.main_loop())
    closing = 2 * math.ceil(run.final_games / seating.lanes)  # the agent's, and random play's
    calls = math.ceil(run.evaluations / seating.tables) + math.ceil(closing / seating.tables)
    return {
        "evaluations_one_after_another": calls,
        "launches_in_evaluations": calls * math.ceil(moves / tables.ROUND) * one_round.launches,
        "waits_inside_an_evaluations_round": len(one_round.waits),
    }


def plan(
    env: str, preset: str, num_envs: int | None, moves: int | None = None
) -> tuple[dict[str, Any], str]:
    """The counts, and the optimised HLO that they were read from."""
    card = absent_card()
    from timing import peak_megabytes

    from jaxlife.runs.trainer import Trainer

    config = jaxlife.configure(env, preset, **({} if num_envs is None else {"num_envs": num_envs}))
    trainer = Trainer(config, devices=[card])
    compiled = on_card(traced := trainer.traced())
    program, steps = Program(text := compiled.as_text()), config.learner.num_envs
    whole, tick = program.cost(program.entry), program.cost(program.main_loop())
    counts = {
        "card": CARD,
        "jax": version("jax"),
        "steps": steps,
        "launches": whole.launches,
        "launches_in_a_tick": tick.launches,
        "launches_per_1000_steps": round(1000 * whole.launches / steps, 2),
        "waits_inside_a_tick": tick.waits,
        "waits_between_ticks": len(whole.waits) - len(tick.waits),
        "operations_per_step": round(tick.operations / steps),
        "bytes_per_step": round(tick.bytes / steps),
        "memory_mb": peak_megabytes(compiled.memory_analysis()),
        "launches_in_training": trainer.timetable.total_ticks * tick.launches,
        "scalar_gathers_and_scatters_on_a_tpu": scalar_moves(
            traced.lower(lowering_platforms=("tpu",)).as_text()
        ),
    }
    if moves:
        counts |= env_counts(trainer, card) | evaluation_counts(trainer, card, moves)
    return counts, text


def main(
    env: str = "life",
    num_envs: int | None = None,
    preset: str = "default",
    moves: int | None = None,
    json: tyro.conf.FlagCreatePairsOff[bool] = False,
    hlo: Path | None = None,
) -> None:
    """Print the counts for one pass of the training program, which makes one tick.

    Args:
        env: As for `train`.
        num_envs: As for `train`.
        preset: As for `train`.
        moves: The length of a game. With it, the env alone and the evaluations are counted too.
        json: Print one JSON object.
        hlo: Also save the optimised HLO here.
    """
    with cli.command():
        from jaxlife.storage.files import write_whole

        counts, text = plan(env, preset, num_envs, moves)
        if hlo:
            write_whole(hlo, text.encode())
        if json:
            print(json_format.dumps(counts))
            return
        waits = counts["waits_inside_a_tick"]
        for name, value in (counts | {"waits_inside_a_tick": len(waits)}).items():
            print(
                f"{name.replace('_', ' '):<40}{value if isinstance(value, str) else f'{value:,}'}"
            )
        for source in waits:
            print(f"  the host decides {source}")


if __name__ == "__main__":
    os.environ["JAX_PLATFORMS"] = "cpu"  # what must really run, runs here
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # an entry cannot load without the card
    tyro.cli(main)
