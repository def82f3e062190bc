//! Never worse than without it: whatever fails, jobs finish and pods end.

mod around;
mod chaos;
mod restarts;
mod within;
