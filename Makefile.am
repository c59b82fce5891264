# One make for the whole tree. Each folder adds to these lists in its own *.am file.
ACLOCAL_AMFLAGS = -I m4

WARNINGS = -Wall -Wextra -Wconversion $(WERROR)
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include -I$(top_srcdir)/src $(URCU_CFLAGS) $(CK_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARNINGS)
AM_CXXFLAGS = -std=gnu++17 -pthread $(WARNINGS)

lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
EXTRA_LTLIBRARIES =
bin_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
dist_man_MANS = man/libmtpool.3
TESTS =
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md bootstrap docs
CLEANFILES =

pkginclude_HEADERS = include/mtpool/mtpool.h include/mtpool/backend.h include/mtpool/profile.h

include src/core.am
include src/tool/tool.am
include src/preload/preload.am
include src/interposer/interposer.am
include src/resource/resource.am
include src/sleep/sleep.am
include src/adapters/adapters.am
include src/packaging/packaging.am
include python/python.am
include examples/examples.am
include tests/tests.am
include bench/bench.am

# Everything that this configuration can compile, tests and benchmarks included.
.PHONY: programs
programs: all $(check_LTLIBRARIES) $(check_PROGRAMS) $(EXTRA_LTLIBRARIES) $(EXTRA_PROGRAMS)
