//! The algorithms and the simulator itself, in one binary so that the algorithms are compiled once.

mod conformance;
mod faults;
mod model;
mod network;
mod sweep;
