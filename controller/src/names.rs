//! Names that the chart and the controller agree on.

/// Of the Deployment, the Service and the field manager.
pub const NAME: &str = "idlefirst-controller";
