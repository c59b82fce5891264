# MTPOOL_WERROR: sets WERROR. It stays out of CFLAGS, where it would upset configure's own probes.
AC_DEFUN([MTPOOL_WERROR], [
  AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
  AS_IF([test "$enable_werror" = yes], [WERROR=-Werror], [WERROR=])
  AC_SUBST([WERROR])
])
