#!/bin/sh
# environment.sh VERSION: prints the Python of a virtual environment with that PyTorch, and makes
# it first if need be. Each takes about 6 GB, so they are kept outside the tree and used again.
set -eu
home=${XDG_CACHE_HOME:-$HOME/.cache}/mtpool-environments/torch-$1
if [ ! -e "$home/ready" ]; then
    "${PYTHON:-python3}" -m venv --clear "$home"
    "$home/bin/pip" install --quiet uv # several times as fast as pip
    "$home/bin/uv" pip install --quiet --no-cache --python "$home/bin/python" "torch==$1" \
        transformers==5.27.1 accelerate==1.16.0 cupy-cuda13x==14.2.0 pytest==9.2.0
    touch "$home/ready"
fi >&2
echo "$home/bin/python"
