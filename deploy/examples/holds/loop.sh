#!/bin/sh
# Runs the command that it is given over and over, each time under a hold: loop.sh ./take-and-run-one-job
# The command should fetch its job too, so that a refused one stays in the queue.
trap 'exit 0' TERM
while :; do
  "${IDLEFIRST_DIR:-/idlefirst}/drain-hook" run -- "$@" || sleep 1 # 75 means that the pod is draining
done
