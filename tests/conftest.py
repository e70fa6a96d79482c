import gc
import logging
import os
import shutil
import tempfile

import pytest

# Before JAX starts: four CPU devices, and a compile cache that leaves the user's own alone.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes share a GPU
_cache = tempfile.TemporaryDirectory(prefix="jaxlife-tests-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _cache.name)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # only profilers read these
gc.set_threshold(100_000)  # as the commands do: tracing creates millions of long-lived objects

FAST_COMPILATION_FLAGS = (
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",  # each worker has only one core
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as a real run does")


def pytest_configure(config):
    # These programs are tiny: optimising them takes far longer than running them.
    if not config.getoption("--optimised"):
        os.environ.setdefault("XLA_FLAGS", " ".join(FAST_COMPILATION_FLAGS))


@pytest.fixture(scope="session")
def life_run(tmp_path_factory):
    """A tiny finished run. Copy it before changing it."""
    import jaxlife
    from tests.helpers import TINY_LIFE

    return jaxlife.train_agent(out=tmp_path_factory.mktemp("life") / "run", **TINY_LIFE)


@pytest.fixture
def copy(life_run, tmp_path):
    return shutil.copytree(life_run.folder, tmp_path / "run")


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("jaxlife"), "propagate", True)
    caplog.set_level(logging.INFO, "jaxlife")
    return caplog


@pytest.fixture(autouse=True)
def skip_rasterising_curves(request, monkeypatch):
    """In these directories a run builds the figure for curves.png, but does not render it."""
    if request.path.parent.name in ("runs", "storage", "dqn", "agents"):
        from jaxlife.viz.plots import own_curves

        monkeypatch.setattr("jaxlife.api.launching._curves", lambda run: own_curves(run) and b"")
