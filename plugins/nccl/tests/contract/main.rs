//! Opens the built library as NCCL does, and holds every version of its tables to NCCL's contract: over TCP, or
//! with the feature `rdma-tests` over the devices of `tests/bed/rdma-guest`.

mod collnet;
mod host;
mod job;
mod net;
#[cfg(feature = "rdma-tests")]
mod rdma;
mod setup;
