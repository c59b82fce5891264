# MTPOOL_BENCH: the conditional HAVE_GBENCH, for Google Benchmark. The peers are found at run time.
AC_DEFUN([MTPOOL_BENCH], [
  AC_REQUIRE([MTPOOL_CXX])
  PKG_CHECK_MODULES([GBENCH], [benchmark], [mtpool_gbench=$mtpool_cv_cxx], [mtpool_gbench=no])
  AM_CONDITIONAL([HAVE_GBENCH], [test "$mtpool_gbench" = yes])
  AC_ARG_VAR([MIMALLOC3], [prefix of mimalloc 3, for make bench-malloc])
])
