# MTPOOL_EXAMPLES: the libraries that only examples use. Each has a HAVE_* conditional.
AC_DEFUN([MTPOOL_OPTIONAL_MODULE], [
  PKG_CHECK_MODULES([$1], [$2], [mtpool_found=yes], [mtpool_found=no])
  AM_CONDITIONAL([HAVE_$1], [test $mtpool_found = yes])
])

AC_DEFUN([MTPOOL_EXAMPLES], [
  MTPOOL_OPTIONAL_MODULE([OPENCL], [OpenCL >= 2.0])
  MTPOOL_OPTIONAL_MODULE([URING], [liburing >= 2.2])
  MTPOOL_OPTIONAL_MODULE([VERBS], [libibverbs])
])
