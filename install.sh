#!/bin/sh
# Install jaxlife into .venv, on the Python that .python-version names. The arguments are extras:
#
#     ./install.sh test onnx
set -eu
cd "$(dirname "$0")"

uv_environment=$(mktemp -d)
trap 'rm -rf "$uv_environment"' EXIT
# Outside the checkout, because pyenv's python3 fails here unless pyenv itself has that version.
(cd "$uv_environment" && python3 -m venv . && bin/pip install --quiet uv)

extras=$(echo "$*" | tr ' ' ,)
"$uv_environment/bin/uv" venv --quiet --seed --allow-existing .venv
"$uv_environment/bin/uv" pip install --quiet --compile-bytecode --python .venv --editable ".[$extras]"
