#!/usr/bin/env bash
# Compiles the code blocks marked c, cpp, cuda or python in the given Markdown pages.
# A block with an #include is a whole file. Any other C block is the body of a function.
set -euo pipefail

samples=$(mktemp -d)
trap 'rm -rf "$samples"' EXIT

awk -v folder="$samples" '
    /^```(c|cpp|cuda|python)$/ { language = substr($0, 4); first = FNR + 1; code = ""; next }
    /^```$/ && language { save(); language = "" }
    language { code = code $0 "\n" }

    function save(    file) {
        file = folder "/" ++count "." language
        if (language != "python")
            code = "#line " first " \"" FILENAME "\"\n" code
        if (language != "python" && code !~ /#include/)
            code = "#include <mtpool/backend.h>\n#include <mtpool/resource.h>\n" \
                   "#include <stdio.h>\nvoid sample(void) {\n" code "}\n"
        printf "%s", code >file
        close(file)
    }' "$@"

nvcc=$(command -v nvcc || true)
flags=(-Iinclude -Wall -Wextra -Werror -Wno-unused -Wno-unused-parameter -fsyntax-only)
if [[ $nvcc ]]; then
    toolkit=$(dirname "$(realpath "$nvcc")")/..
    flags+=(-isystem "$toolkit/include" -isystem "$toolkit/include/cccl")
fi

for sample in "$samples"/*; do
    if [[ ! $nvcc ]] && grep -qE '#include <(cuda|mtpool/cccl)' "$sample"; then
        echo "no CUDA toolkit, so not compiled: $(grep -m1 '^#line' "$sample")"
        continue
    fi
    case $sample in
    *.c) cc -std=gnu11 "${flags[@]}" "$sample" ;;
    *.cpp) c++ -std=c++17 "${flags[@]}" "$sample" ;;
    *.cuda) [[ ! $nvcc ]] || nvcc -Iinclude -x cu -c -o "$sample.o" "$sample" ;;
    *.python) python3 -m py_compile "$sample" ;;
    esac
done
