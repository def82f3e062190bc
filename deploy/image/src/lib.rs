//! Packs the container image without Docker.
