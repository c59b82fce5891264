# --enable-debug turns on assertions, and checks the heap whenever a pool is trimmed or destroyed.
AC_DEFUN([MTPOOL_DEBUG], [
  AC_ARG_ENABLE([debug],
    [AS_HELP_STRING([--enable-debug], [check the library's own invariants, and abort if one fails])])
  AS_IF([test "$enable_debug" = yes], [AC_DEFINE([MTP_DEBUG])])
])
