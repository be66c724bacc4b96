#!/bin/sh
# Usage: nightly.sh JOB
# Scores what is new, takes in late labels, and prunes. Every step runs, and the first exit code that is not 0 is kept.
code=0
step() {
    batchcredal "$@"
    own=$?
    [ "$code" -ne 0 ] || code=$own
}
step run "$1" --pending
step evaluate "$1"
step prune "$1" --vertices-older-than 30d
exit "$code"
