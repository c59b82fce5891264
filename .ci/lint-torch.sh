#!/usr/bin/env bash
# lint-torch.sh PYTHON: the compilers' warnings and clang-tidy, for the C++ that needs PyTorch.
set -euo pipefail
mapfile -t flags < <(PYTHONPATH=build/python-package "$1" -c \
    'from mtpool import _compile; print(*_compile.flags(), sep="\n")')
flags+=(-Wall -Wextra -Wconversion -Werror)
# As one unit, the way that the package compiles it.
for source in src/adapters/torch/*.cpp; do
    flags+=(-include "$PWD/$source")
done
flags+=(-include "$PWD/tests/python/torch/registry.cpp")
g++ "${flags[@]}" -fsyntax-only bench/torch/pairs.cpp &
clang-tidy --quiet --checks='clang-diagnostic-*,-bugprone-suspicious-include' bench/torch/pairs.cpp -- "${flags[@]}"
wait $!
