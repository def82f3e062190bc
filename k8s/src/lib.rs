//! What the programs that talk to the API server share.
