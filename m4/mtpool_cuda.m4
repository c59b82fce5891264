# MTPOOL_WITH_CUDA
# ----------------
# Finds the CUDA Toolkit. The library needs only cuda.h; nvcc builds the programs that need a GPU.
# Sets CUDA_HOME, CUDA_CPPFLAGS, NVCC and NVCC_DEFAULT_ARCH, and the
# conditionals HAVE_CUDA, HAVE_NVCC and HAVE_INTERPOSER.
AC_DEFUN([MTPOOL_WITH_CUDA], [
AC_ARG_WITH([cuda],
  [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
    [build the CUDA places with the toolkit in DIR @<:@default: if one is found@:>@])],
  [], [with_cuda=check])
AC_ARG_VAR([CUDA_HOME], [where the CUDA Toolkit is])
AC_ARG_VAR([NVCC], [CUDA compiler, for check-gpu and bench-gpu])
AC_ARG_VAR([NVCCFLAGS], [its flags])

AS_CASE([$with_cuda],
  [no], [mtpool_cuda_homes=],
  [yes|check], [
    mtpool_nvcc_home=`command -v "${NVCC:-nvcc}" | sed 's|/bin/[[^/]]*$||'`
    mtpool_cuda_homes="$CUDA_HOME $CUDA_PATH $mtpool_nvcc_home /usr/local/cuda /opt/cuda /usr"],
  [mtpool_cuda_homes=$with_cuda])

AC_MSG_CHECKING([for cuda.h of CUDA 11 or later])
mtpool_have_cuda=no
mtpool_saved_CPPFLAGS=$CPPFLAGS
for CUDA_HOME in $mtpool_cuda_homes; do
  test -f "$CUDA_HOME/include/cuda.h" || continue
  # Naming /usr/include would break #include_next, and a cross compiler.
  AS_IF([test "$CUDA_HOME" = /usr], [CUDA_CPPFLAGS=], [CUDA_CPPFLAGS="-isystem $CUDA_HOME/include"])
  CPPFLAGS="$mtpool_saved_CPPFLAGS $CUDA_CPPFLAGS"
  AC_COMPILE_IFELSE(
    [AC_LANG_PROGRAM([[#include <cuda.h>]], [[_Static_assert(CUDA_VERSION >= 11000, "");]])],
    [mtpool_have_cuda=yes; break])
done
CPPFLAGS=$mtpool_saved_CPPFLAGS

AS_IF([test $mtpool_have_cuda = yes], [
  AC_MSG_RESULT([$CUDA_HOME/include])
  AS_IF([test "$cross_compiling" != yes],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$CUDA_HOME/bin$PATH_SEPARATOR$PATH])])
], [
  AC_MSG_RESULT([no])
  CUDA_HOME= CUDA_CPPFLAGS= NVCC=
  AS_CASE([$with_cuda], [no|check], [],
    [AC_MSG_ERROR([--with-cuda: no include/cuda.h of CUDA 11 or later in: $mtpool_cuda_homes])])
])
AC_SUBST([CUDA_CPPFLAGS])

# By itself nvcc builds for one old card. Newer ones then need the driver to compile PTX, which it
# refuses if the toolkit is newer than it is. An nvcc before 11.5 lacks the flag.
NVCC_DEFAULT_ARCH=
AS_IF([test -n "$NVCC" && $NVCC --help 2>&1 | grep all-major >/dev/null],
  [NVCC_DEFAULT_ARCH=-arch=all-major])
AC_SUBST([NVCC_DEFAULT_ARCH])
AM_CONDITIONAL([HAVE_CUDA], [test $mtpool_have_cuda = yes])
AM_CONDITIONAL([HAVE_NVCC], [test -n "$NVCC"])

# The drop-in cudaMalloc needs no toolkit. It is built wherever NVIDIA has a current driver.
AC_MSG_CHECKING([whether to build libmtpool-cuda.so])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <stdio.h>
#if !defined(__GLIBC__) || !defined(__LP64__) || !(defined(__x86_64__) || defined(__aarch64__))
#error
#endif]])], [mtpool_have_interposer=$enable_shared], [mtpool_have_interposer=no])
AC_MSG_RESULT([$mtpool_have_interposer])
AM_CONDITIONAL([HAVE_INTERPOSER], [test "$mtpool_have_interposer" = yes])
])
