//! Reads a connection: into a receive where that is known, and ahead of it.

use std::io::{self, IoSliceMut, Read};

use socket2::Socket;

use crate::transport::frame::Malformed;
use crate::transport::parser::{Parser, Sink};

/// How much is read past what is known to be coming. A short message then takes one system call, and little
/// of a long one is copied twice.
pub const READ_AHEAD: usize = 16 << 10;
/// How many reads a connection gets before others have a turn.
const TURN: usize = 8;

/// Why a connection gives no more.
pub enum End {
    /// The peer closed it, and all that it sent has been read.
    Closed,
    Failed(io::Error),
    Malformed(Malformed),
}

/// Reads what has come, through `ahead`, which holds nothing between calls.
pub fn read(mut socket: &Socket, parser: &mut Parser, ahead: &mut [u8], sink: &mut Sink) -> Result<(), End> {
    for _ in 0..TURN {
        let rest = parser.rest(sink.matching);
        let direct = rest.len();
        let outcome = match direct {
            0 => socket.read(ahead),
            _ => socket.read_vectored(&mut [IoSliceMut::new(rest), IoSliceMut::new(ahead)]),
        };
        let read = match outcome {
            Ok(0) => return Err(End::Closed),
            Ok(read) => read,
            Err(error) => match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => break,
                io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => return Err(End::Closed),
                _ => return Err(End::Failed(error)),
            },
        };
        sink.matching.counters.reads += 1;
        parser.landed(read.min(direct));
        parser.digest(&ahead[..read.saturating_sub(direct)], sink).map_err(End::Malformed)?;
        if read < direct + ahead.len() {
            break;
        }
    }
    Ok(())
}
