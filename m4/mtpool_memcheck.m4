# --enable-memcheck shows the blocks of host pools to Valgrind and AddressSanitizer, and those of CUDA
# pools to Compute Sanitizer. It comes after MTPOOL_WITH_CUDA.
AC_DEFUN([MTPOOL_MEMCHECK], [
  AC_ARG_ENABLE([memcheck],
    [AS_HELP_STRING([--enable-memcheck],
      [let Valgrind, AddressSanitizer and Compute Sanitizer check the blocks of pools])])
  AS_IF([test "$enable_memcheck" = yes], [
    AC_CHECK_HEADER([valgrind/memcheck.h], [AC_DEFINE([MTP_MEMCHECK])],
      [AC_MSG_ERROR([--enable-memcheck needs valgrind/memcheck.h, from the valgrind package])])])
  AM_CONDITIONAL([MEMCHECK], [test "$enable_memcheck" = yes])

  mtpool_have_nvtx=no
  AS_IF([test "$enable_memcheck" = yes && test "$mtpool_have_cuda" = yes], [
    mtpool_saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
    AC_CHECK_HEADER([nvtx3/nvToolsExtMem.h], [mtpool_have_nvtx=yes; AC_DEFINE([MTP_NVTX])],
      [AC_MSG_WARN([without nvtx3/nvToolsExtMem.h, Compute Sanitizer will not see the blocks of CUDA pools])])
    CPPFLAGS=$mtpool_saved_CPPFLAGS])
  AM_CONDITIONAL([HAVE_NVTX], [test $mtpool_have_nvtx = yes])
])
