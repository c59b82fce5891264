# --enable-memcheck shows the blocks of host pools to Valgrind and AddressSanitizer.
AC_DEFUN([MTPOOL_MEMCHECK], [
  AC_ARG_ENABLE([memcheck],
    [AS_HELP_STRING([--enable-memcheck],
      [let Valgrind and AddressSanitizer check the blocks of host pools])])
  AS_IF([test "$enable_memcheck" = yes], [
    AC_CHECK_HEADER([valgrind/memcheck.h], [AC_DEFINE([MTP_MEMCHECK])],
      [AC_MSG_ERROR([--enable-memcheck needs valgrind/memcheck.h, from the valgrind package])])])
  AM_CONDITIONAL([MEMCHECK], [test "$enable_memcheck" = yes])
])
