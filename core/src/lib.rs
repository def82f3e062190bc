//! Policy, verdicts, costs and wire types, as pure functions.
