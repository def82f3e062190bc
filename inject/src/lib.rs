//! Adds the drain hook to a pod, as a pure function.
