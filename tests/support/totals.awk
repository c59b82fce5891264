# Turns the summary at the top of automake's test-suite.log into one line.
/^# (PASS|XFAIL):/ { passed += $3 }
/^# (FAIL|XPASS|ERROR):/ { failed += $3 }
/^# SKIP:/ { skipped += $3 }
/^# ERROR:/ { exit }
END { printf "%d passed, %d failed%s\n", passed, failed, skipped ? ", " skipped " skipped" : "" }
