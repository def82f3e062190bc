//! The node agent: watches pods, judges their work and publishes it.
