#!/bin/sh
# Usage: nightly.sh JOB
# Scores what is new, takes in late labels, and prunes. Take `evaluate` out if the job has no [labels].
# Every step runs, and the script exits with the code of the first that failed, with two exceptions:
# - 4 outweighs every other code. An alert is reported only once, whereas a fault shows again on the next run.
# - 75 yields to any later failure, since a scheduler would quietly retry after it.
code=0
step() {
    batchcredal "$@"
    own=$?
    if [ "$own" -eq 4 ]; then
        code=4
        trap 'exit 4' HUP INT TERM # The alert must get out even if the script is stopped during a later step.
    elif [ "$code" -eq 0 ] || { [ "$code" -eq 75 ] && [ "$own" -ne 0 ]; }; then
        code=$own
    fi
}
step run "$1" --pending
step evaluate "$1"
step prune "$1" --vertices-older-than 30d
exit "$code"
