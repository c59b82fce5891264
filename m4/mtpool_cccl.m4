# MTPOOL_CCCL: CCCL_CPPFLAGS and the conditional HAVE_CCCL, for the test of mtpool/cccl.hpp.
# Call it after MTPOOL_WITH_CUDA. CUDA 13 brings CCCL 3, in a folder of its own.
AC_DEFUN([MTPOOL_CCCL], [
  AC_SUBST([CCCL_CPPFLAGS], ["$CUDA_CPPFLAGS -isystem $CUDA_HOME/include/cccl"])
  AM_CONDITIONAL([HAVE_CCCL],
    [test -n "$CUDA_HOME" && test -f "$CUDA_HOME/include/cccl/cuda/memory_resource"])
])
