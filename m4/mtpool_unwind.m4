# MTPOOL_UNWIND: defines MTP_LINKS_UNWINDER if the library must link the compiler's unwinder in order
# to walk call stacks. With glibc it need not, because backtrace() and dlopen() load the unwinder on
# demand, even in a static program. musl has no backtrace(), and no dlopen() in a static program.
AC_DEFUN([MTPOOL_UNWIND], [
  AC_CACHE_CHECK([how to walk call stacks], [mtpool_cv_unwind], [
    AC_COMPILE_IFELSE(
      [AC_LANG_PROGRAM([[#include <execinfo.h>]], [[return __GLIBC__;]])],
      [mtpool_cv_unwind=glibc],
      [AC_LINK_IFELSE(
        [AC_LANG_PROGRAM([[#include <unwind.h>]], [[return _Unwind_Backtrace(0, 0);]])],
        [mtpool_cv_unwind=linked], [mtpool_cv_unwind=none])])
  ])
  AS_CASE([$mtpool_cv_unwind],
    [linked], [AC_DEFINE([MTP_LINKS_UNWINDER], [1], [Call the compiler's unwinder directly.])],
    [none], [AC_MSG_WARN([no unwinder links, so call stacks in heap profiles will have one frame])])
])
