# shellcheck shell=bash
# Sourced by the scripts of this folder.

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Shows a command's output only if it fails. The script sets `held_output` to the file that keeps
# the output until then.
quietly() {
    "$@" >"${held_output:?}" 2>&1 && return
    cat "$held_output"
    return 1
}
