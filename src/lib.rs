//! Hierarchical collectives.
