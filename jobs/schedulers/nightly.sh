#!/bin/sh
# Usage: nightly.sh JOB
# Scores what is new, takes in late labels, and prunes. Take `evaluate` out if the job has no [labels].
# Every step runs. An exit code that needs a person outweighs 75, after which a scheduler would quietly retry.
code=0
step() {
    batchcredal "$@"
    own=$?
    if [ "$code" -eq 0 ] || { [ "$code" -eq 75 ] && [ "$own" -ne 0 ]; }; then
        code=$own
    fi
}
step run "$1" --pending
step evaluate "$1"
step prune "$1" --vertices-older-than 30d
exit "$code"
