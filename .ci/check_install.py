"""Install jaxlife in a fresh venv outside the checkout, and run its main commands there.

The tests disable LLVM's optimiser and share a compilation cache. Here the optimiser is enabled,
the cache is empty, and a command that exceeds its timeout fails. On a stack that already has jax,
the notebooks' first cell installs jaxlife, as it does on Colab. It needs uv on the PATH.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


class Stack(NamedTuple):
    """The versions that one row of the README's table of stacks names."""

    python: str
    jax: str | None = None
    """The preinstalled version of jax. None lets the installer choose."""
    other_packages: str = ""
    is_colab: bool = False


COLAB_PACKAGES = "flax==0.11.2 numpy==2.1.3 optax==0.2.6 orbax-checkpoint==0.11.24"
STACKS = {
    "fresh": Stack((ROOT / ".python-version").read_text().strip()),
    "old-colab": Stack("3.12", "0.7.2", COLAB_PACKAGES, is_colab=True),
    "new-colab": Stack("3.13", "0.11.1", COLAB_PACKAGES, is_colab=True),
    "next": Stack("3.15", "0.12.2"),
}
# Both defaults keep their real array shapes, with a short budget.
COMMANDS = [
    "train --env life --num-envs 4096 --seconds 4 --final-games 256 --out life",
    "train --env snake --num-envs 4096 --seconds 4 --evaluations 0 --final-games 8 --out snake",
    "train --resume life --steps 8000000",
    "reproduce life --quick --only small --out study",
]
COMMAND_TIMEOUT_SECONDS, INSTALL_TIMEOUT_SECONDS, NOTEBOOK_TIMEOUT_SECONDS = 300, 900, 1800
PRINT_VERSIONS = "import jax, numpy; print(f'jax=={jax.__version__} numpy=={numpy.__version__}')"


def read_notebook(path: Path, location: str) -> dict:
    """Return the notebook at `path`, with its first code cell set to install from `location`."""
    notebook = json.loads(path.read_bytes())
    cell = notebook["cells"][1]
    cell["source"] = "".join(cell["source"]).replace('LOCATION = ""', f"LOCATION = {location!r}")
    return notebook


def check_install(name: str, location: str, full_size: bool, directory: Path) -> None:
    """Install jaxlife from `location` on the stack `name` in `directory`, and run it."""
    stack, python = STACKS[name], directory / "venv/bin/python"
    variables = {n: x for n, x in os.environ.items() if not n.startswith(("JAX", "XLA", "PYTHON"))}
    variables["JAX_COMPILATION_CACHE_DIR"] = str(directory / "cache")
    variables["PATH"] = f"{python.parent}{os.pathsep}{variables['PATH']}"
    if not full_size:
        variables["JAXLIFE_SMALL"] = "1"
    if name == "next":  # gymnax declares that it needs an older Python
        variables["PIP_IGNORE_REQUIRES_PYTHON"] = "1"

    def run_command(label: str, *words: object, timeout: float = COMMAND_TIMEOUT_SECONDS) -> str:
        start_time, command = time.monotonic(), list(map(str, words))
        output = subprocess.check_output(command, cwd=directory, env=variables, timeout=timeout)
        print(f"{name}: {label} took {time.monotonic() - start_time:.0f} s", flush=True)
        return output.decode().strip()

    def install_packages(*packages: str) -> None:
        install = "uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python
        run_command("installing", *install, *packages, timeout=INSTALL_TIMEOUT_SECONDS)

    def read_versions() -> str:
        return run_command("importing jax", python, "-c", PRINT_VERSIONS)

    run_command("creating the venv", "uv", "venv", "-q", "--seed", "--python", stack.python, "venv")
    if stack.jax is None:
        install_packages(location)
    else:
        install_packages(f"jax=={stack.jax}", f"jaxlib=={stack.jax}", *stack.other_packages.split())
        preinstalled = read_versions()
        first_cell = read_notebook(NOTEBOOKS[0], location)["cells"][1]["source"]
        run_command("the first cell", python, "-c", first_cell, timeout=INSTALL_TIMEOUT_SECONDS)
        if (installed := read_versions()) != preinstalled:
            sys.exit(f"the first cell replaced {preinstalled} with {installed}")
    print(f"{name}: Python {stack.python} {read_versions()}")

    for command in COMMANDS:
        run_command(command, python.with_name("jaxlife"), *command.split())
    if stack.is_colab:
        install_packages("nbclient", "ipykernel")
        for path in NOTEBOOKS:
            (directory / path.name).write_text(json.dumps(read_notebook(path, location)))
            run_command(path.name, "jupyter-execute", path.name, timeout=NOTEBOOK_TIMEOUT_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack", choices=STACKS)
    parser.add_argument("location", help="the absolute path of a wheel, or a git+ URL")
    parser.add_argument("--full-size", action="store_true", help="do not shorten the notebooks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        check_install(arguments.stack, arguments.location, arguments.full_size, Path(directory))


if __name__ == "__main__":
    main()
