"""An agent's Q-values as an ONNX file, which runs without JAX."""

import contextvars
import os
import re
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from jaxlife.agents.contract import first_line
from jaxlife.agents.loading import as_policy
from jaxlife.agents.playback import some_observations
from jaxlife.agents.policy import Policy
from jaxlife.errors import UsageError, require, require_extra
from jaxlife.primitives.kernels import IS_EXPORTING
from jaxlife.storage.files import output_path, write_whole
from jaxlife.storage.formats import by_name

TOLERANCE = 1e-4  # of a Q-value, or of its size if that is above 1


def export_onnx(policy: Any, out: str | os.PathLike) -> Path:
    """Save an agent's Q-network, as `jaxlife export` does. It needs the `onnx` extra.

    Args:
        policy: A policy, a `Run`, a run folder, or the name of a shipped agent.
        out: The `.onnx` file to write. It has an input for each part of the observation, with a
            batch of any size, and gives what `policy.q_values` does.

    Returns:
        The path of the file.
    """
    path = output_path(out, ".onnx")
    for package in ("jax2onnx", "onnxruntime"):
        require_extra(package, "onnx", "ONNX files")
    policy = as_policy(policy)
    require(policy.weights, "a script has no network to export: choose a trained agent")
    require(not policy.search, "a search cannot be exported: load the agent without one")
    observations = some_observations(policy)
    inputs = {_input_name(name): x for name, x in by_name({"observation": observations}).items()}
    wanted = np.asarray(jax.jit(policy.q_values)(observations))
    try:
        model = _converted(policy, jax.tree.structure(observations), inputs)
        found = [_run(model, {n: x[:size] for n, x in inputs.items()}) for size in (1, len(wanted))]
    except Exception as error:
        raise UsageError(
            f"this network cannot be converted to ONNX ({first_line(error)[:300]}), so nothing was "
            "saved: run it with JAX, through `load_policy`"
        ) from error
    require(
        all(np.allclose(x, wanted[: len(x)], TOLERANCE, TOLERANCE) for x in found),
        f"converted to ONNX, this network's Q-values differ by more than {TOLERANCE}, so nothing "
        "was saved: train it in float32, or run it with JAX",
    )
    write_whole(path, model)
    return path


def _input_name(path: str) -> str:
    return re.sub(r"\W", "_", path.removeprefix("observation."))


def _converted(policy: Policy, structure: Any, inputs: dict[str, np.ndarray]) -> bytes:
    def for_one(*parts: jax.Array) -> jax.Array:
        IS_EXPORTING.set(True)
        return policy.q_values(jax.tree.unflatten(structure, parts))

    # Traced for one observation, since a network may ask for the length of its batch; and before
    # the converter puts its own stand-ins for Flax's layers, which `vmap` does not know.
    program = contextvars.copy_context().run(
        jax.make_jaxpr(for_one), *(x[0] for x in inputs.values())
    )
    for_batch = jax.vmap(jax.extend.core.jaxpr_as_fun(program))

    shapes = [jax.ShapeDtypeStruct(("batch", *x.shape[1:]), x.dtype) for x in inputs.values()]
    names = {"input_names": list(inputs), "output_names": ["q_values"]}
    # The converter would leave a `cumsum` of its own in JAX, which refuses the usual arguments.
    with mock.patch.object(jnp, "cumsum", jnp.cumsum):
        import jax2onnx

        return jax2onnx.to_onnx(for_batch, shapes, **names).SerializeToString()


def _run(model: bytes, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, inputs)[0]
