//! Aggregation trees on loopback. Nodes are processes of the command, and ranks are threads.

mod bed;
mod failures;
mod hardware;
mod jobs;
