//! The preStop hook, holds and sidecar that run inside a workload.
