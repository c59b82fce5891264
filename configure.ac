AC_PREREQ([2.69])
AC_INIT([libmtpool], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_SRCDIR([include/mtpool/mtpool.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AC_PROG_AWK
AM_PROG_AR
LT_INIT
MTPOOL_CXX
MTPOOL_WERROR
MTPOOL_WITH_CUDA

PKG_CHECK_MODULES([URCU], [liburcu-bp])
PKG_CHECK_MODULES([CK], [ck])
PKG_CHECK_MODULES([ZLIB], [zlib])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
