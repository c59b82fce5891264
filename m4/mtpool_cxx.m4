# MTPOOL_CXX: the conditional HAVE_CXX, true if C++17 programs link. The library itself is plain C.
AC_DEFUN([MTPOOL_CXX], [
  AC_CACHE_CHECK([for a C++17 compiler], [mtpool_cv_cxx], [
    AC_LANG_PUSH([C++])
    mtpool_saved_cxxflags=$CXXFLAGS
    CXXFLAGS="-std=gnu++17 $CXXFLAGS"
    AC_LINK_IFELSE(
      [AC_LANG_PROGRAM([[#include <memory_resource>]], [[std::pmr::get_default_resource();]])],
      [mtpool_cv_cxx=yes], [mtpool_cv_cxx=no])
    CXXFLAGS=$mtpool_saved_cxxflags
    AC_LANG_POP([C++])
  ])
  AM_CONDITIONAL([HAVE_CXX], [test "$mtpool_cv_cxx" = yes])
])
