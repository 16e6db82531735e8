//! Reads a connection: into a receive where that is known, and ahead of it.

use std::io::{self, IoSliceMut};

use rustix::io::{Errno, readv};
use rustix::net::{RecvFlags, recv};
use socket2::Socket;

use crate::transport::frame::{Frame, Malformed};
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
#[inline(always)]
pub fn read(socket: &Socket, parser: &mut Parser, ahead: &mut [u8], sink: &mut Sink) -> Result<(), End> {
    for _ in 0..TURN {
        let rest = parser.rest(sink.matching);
        let direct = rest.len();
        let ahead =
            if direct > 0 && parser.is_in_long_frame() { &mut ahead[..Frame::SIZE] } else { &mut *ahead };
        let outcome = match direct {
            0 => recv(socket, &mut *ahead, RecvFlags::empty()).map(|(read, _)| read),
            _ => readv(socket, &mut [IoSliceMut::new(rest), IoSliceMut::new(ahead)]),
        };
        let read = match outcome {
            Ok(0) => return Err(End::Closed),
            Ok(read) => read,
            Err(Errno::AGAIN | Errno::INTR) => break,
            Err(Errno::CONNRESET | Errno::PIPE) => return Err(End::Closed),
            Err(error) => return Err(End::Failed(error.into())),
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
