//! Readers of work: cgroup CPU, gauges, connections, processes and holds.
