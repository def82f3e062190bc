#!/bin/sh
# Runs one job after another, each under a hold: HAS_WORK=./queue-has-work loop.sh ./take-and-run-one-job
# The job is fetched under the hold, so a refused one stays in the queue. Polling is not, so an idle pod looks idle.
trap 'exit 0' TERM
while :; do
  until "${HAS_WORK:-true}"; do sleep 1; done
  "${IDLEFIRST_DIR:-/idlefirst}/drain-hook" run -- "$@" || sleep 1 # 75 means that the pod is draining
done
