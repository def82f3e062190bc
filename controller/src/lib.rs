//! The injection webhook, eviction guard, sweeper and metrics server.
