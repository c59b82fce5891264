#!/bin/sh
# make_kit.sh SOURCE FOLDER PROGRAM...: run in the build tree, packs the programs and what they load
# into a folder for a machine that has a GPU but no network or build tools. See run_kit.sh.
set -eu
source=$1 kit=$2
shift 2

rm -rf "$kit"
mkdir -p "$kit/.libs"
cp "$source/tests/gpu/run_kit.sh" "$kit/run"
for program; do
    mkdir -p "$kit/${program%/*}"
    ./libtool --mode=execute strip -o "$PWD/$kit/$program" "$program"
done
for library in libmtpool.so.0 libmtpool-malloc.so libmtpool-cuda.so; do
    strip --strip-debug -o "$kit/.libs/$library" ".libs/$library"
done

cp "$source/tests/gpu/drop_in.sh" "$kit/tests/gpu"
cp -r python-package "$kit/python"
for folder in tests/python bench/torch; do
    mkdir -p "$kit/$folder"
    find "$source/$folder" -maxdepth 1 -type f -exec cp -t "$kit/$folder" {} +
done

# The C and C++ run times stay the other machine's own, since its driver and PyTorch need them.
dependencies() {
    ldd .libs/libmtpool.so.0 "$kit/bench/pool/compare" | grep -E 'lib(urcu|ck|benchmark)'
    PATH=$PATH:/sbin ldconfig -p | grep -E 'lib(mimalloc|jemalloc|tcmalloc_minimal)\.so\.[0-9]+ '
}
copy_to() {
    mkdir -p "$1"
    sed 's/.*=> \([^ ]*\).*/\1/' | sort -u | xargs cp -L -t "$1"
}
dependencies | copy_to "$kit/.libs"
ldd "$kit/tests/gpu/kernels.test" | grep libcudart | copy_to "$kit/cuda"
du -sh "$kit"
