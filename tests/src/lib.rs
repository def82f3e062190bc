//! The test cluster's harness, scenarios, demo and benchmarks.
