//! Never worse than without it: whatever fails, jobs finish and pods end.

mod around;
mod chaos;
mod within;
