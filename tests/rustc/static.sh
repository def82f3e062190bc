#!/usr/bin/env bash
# Wraps rustc, so that the programs which run in pods link statically while every library is built only once.
# Not sh, which drops the variables of cargo that have a dash in their names.
case ${CARGO_BIN_NAME:-} in
  idlefirst-agent | idlefirst-reader | idlefirst-controller | drain-hook | worker)
    exec "$@" -C target-feature=+crt-static -C strip=symbols
    ;;
  *) exec "$@" ;;
esac
