//! The front end that the Open MPI component and the preload library share.
//!
//! A plugin turns a call's C parameters into [`Arguments`] with [`collectives!`] and gives them to its
//! [`Communicator`], which resolves them to packed bytes and runs the engine, or answers [`Outcome::Host`].
//! Nothing here needs an MPI at build time: the host's functions and constants are found in the process.
//!
//! Every entry point is `extern "C"`, so a panic ends the process with its message and never unwinds into the host.
//! An error code would leave the other ranks waiting.

mod abi;
mod arguments;
mod buffer;
mod communicator;
mod datatype;
mod handles;
mod host;
mod hotline;
mod jobs;
mod library;
mod link;
mod operator;
mod packing;
mod process;
mod request;
mod resolve;
mod runs;
mod strided;
mod tag;
mod twin;
mod typemap;

pub use abi::{Family, Handle};
pub use arguments::{Arguments, Numbers, Side};
pub use communicator::{Allgather, Communicator, ENABLE_KEY, Outcome, enables, join_world};
pub use handles::{HandleMap, LazyHandle};
pub use host::{Host, Kept, Object, Shell, Status, host, never_copy};
pub use library::Library;
pub use process::{finish, prepare_to_finish, progress};
pub use request::{Completion, Persistent, Request};
pub use tiercoll::text::say;
pub use tiercoll::{Collective, Reason, settings};

type Result<T = (), E = tiercoll::Error> = std::result::Result<T, E>;
