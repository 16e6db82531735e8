//! tiercoll as a preload library: for MPICH, MVAPICH, Intel MPI, the standard ABI, and builds of Open MPI that load
//! no components. It does nothing in a process that calls no MPI function.

#[macro_use]
mod intercept;

mod collectives;
mod communicators;
mod lifetime;
mod narrow;
mod persistent;
mod requests;
mod shell;
