#!/usr/bin/env bash
# Wraps rustc, so that clippy lints each crate as it is built. `cargo clippy` would compile every dependency again.
exec "${0%/*}/static.sh" clippy-driver "$@" -D warnings
