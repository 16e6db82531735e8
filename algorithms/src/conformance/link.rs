//! The promises of a [`Link`].

use super::{Pattern, cut, expect, sizes};
use crate::{Link, Result, Span};

/// More than the buffers between two ranks hold, so that such a message needs both ends to move it.
const LARGE: usize = (8 << 20) + 8;

/// Runs the part of `rank`, one of `ranks`, in the suite.
pub async fn link(link: &impl Link, rank: usize, ranks: usize) -> Result {
    let ring = Ring { link, rank, next: (rank + 1) % ranks, previous: (rank + ranks - 1) % ranks };
    ring.every_size().await?;
    ring.many_outstanding().await?;
    ring.up_to().await?;
    ring.all_advance().await?;
    all_pairs(link, rank, ranks).await
}

async fn finish<L: Link>(link: &L, transfer: L::Transfer, len: usize) -> Result {
    let moved = link.finish(transfer).await?;
    expect(moved == len, || format!("a transfer of {len} bytes reports {moved}"))
}

/// A rank that sends to the next and receives from the previous.
struct Ring<'a, L> {
    link: &'a L,
    rank: usize,
    next: usize,
    previous: usize,
}

impl<L: Link> Ring<'_, L> {
    fn outgoing(&self, serial: usize) -> Pattern {
        Pattern { writer: self.rank, serial }
    }

    fn incoming(&self, serial: usize) -> Pattern {
        Pattern { writer: self.previous, serial }
    }

    /// Every size arrives within its span, and a finished send no longer needs its buffer.
    async fn every_size(&self) -> Result {
        let link = self.link;
        let (sent, room) = (link.scratch(LARGE)?, link.scratch(LARGE + 8)?);
        for (serial, len) in sizes(1 << 20).chain([LARGE]).enumerate() {
            let whole = len.next_multiple_of(8);
            let (sent, received, after) = (sent.part(0, whole), room.part(0, whole), room.part(whole, 8));
            self.outgoing(serial).write(link, sent);
            Pattern::STALE.write(link, after);
            for (from, to) in cut(sent, len).into_iter().zip(cut(received, len)) {
                let (send, receive) = (link.send(self.next, from)?, link.receive(self.previous, to)?);
                finish(link, send, from.len()).await?;
                Pattern::STALE.write(link, from);
                finish(link, receive, to.len()).await?;
            }
            self.incoming(serial).check(link, received, "a message of any size arrives")?;
            Pattern::STALE.check(link, after, "a receive stays within its span")?;
        }
        Ok(())
    }

    /// Small messages do not overtake large ones, whichever side starts first and in whatever order they finish.
    async fn many_outstanding(&self) -> Result {
        const MESSAGES: usize = 600;
        let link = self.link;
        let len =
            |serial: usize| if serial % 50 == 1 { 200_000 } else { [8, 0, 1000, 16, 9000, 64][serial % 6] };
        let buffers = || (0..MESSAGES).map(|serial| link.scratch(len(serial))).collect::<Result<Vec<_>>>();
        let (sent, received) = (buffers()?, buffers()?);
        for sends_first in [true, false] {
            let (base, mut transfers) = (if sends_first { 0 } else { MESSAGES }, Vec::new());
            for sending in [sends_first, !sends_first] {
                for serial in 0..MESSAGES {
                    let transfer = if sending {
                        self.outgoing(base + serial).write(link, sent[serial]);
                        link.send(self.next, sent[serial])?
                    } else {
                        link.receive(self.previous, received[serial])?
                    };
                    transfers.push((transfer, len(serial)));
                }
            }
            for (transfer, len) in transfers.into_iter().rev() {
                finish(link, transfer, len).await?;
            }
            for (serial, &buffer) in received.iter().enumerate() {
                self.incoming(base + serial).check(link, buffer, "messages match in order")?;
            }
        }
        Ok(())
    }

    /// A receive with room to spare takes one message, and tells its length.
    async fn up_to(&self) -> Result {
        const ROOM: usize = 1 << 20;
        let (link, mut transfers) = (self.link, Vec::new());
        for (serial, len) in [0, 8, ROOM, 4096, 0, 100_000, 24].into_iter().enumerate() {
            let room = link.scratch(ROOM)?;
            let send = link.send(self.next, self.outgoing(serial).buffer(link, len)?)?;
            transfers.push((send, link.receive_up_to(self.previous, room)?, room.part(0, len)));
        }
        for (serial, (send, receive, filled)) in transfers.into_iter().enumerate() {
            finish(link, receive, filled.len()).await?;
            finish(link, send, filled.len()).await?;
            self.incoming(serial).check(link, filled, "a short message fills the start of its span")?;
        }
        Ok(())
    }

    /// Rank 0 waits for a reply that only comes once its other transfers have moved.
    async fn all_advance(&self) -> Result {
        let (link, buffer) = (self.link, self.outgoing(0).buffer(self.link, LARGE)?);
        if self.rank == 0 {
            let (returned, reply) = (link.scratch(LARGE)?, Span::EMPTY);
            let (send, receive) = (link.send(self.next, buffer)?, link.receive(self.previous, returned)?);
            finish(link, link.receive(self.previous, reply)?, 0).await?;
            finish(link, receive, LARGE).await?;
            finish(link, send, LARGE).await?;
            return self.outgoing(0).check(link, returned, "waiting for one transfer advances all");
        }
        finish(link, link.receive(self.previous, buffer)?, LARGE).await?;
        finish(link, link.send(self.next, buffer)?, LARGE).await?;
        if self.next == 0 {
            finish(link, link.send(0, Span::EMPTY)?, 0).await?;
        }
        Ok(())
    }
}

/// Every rank sends one buffer to all others at once, and messages of different pairs are kept apart.
async fn all_pairs(link: &impl Link, rank: usize, ranks: usize) -> Result {
    for len in [8, 70_000] {
        let (sent, mut transfers) = (Pattern { writer: rank, serial: len }.buffer(link, len)?, Vec::new());
        for peer in (0..ranks).filter(|&peer| peer != rank) {
            let to = link.scratch(len)?;
            transfers.push((peer, to, link.send(peer, sent)?, link.receive(peer, to)?));
        }
        for (writer, to, send, receive) in transfers {
            finish(link, send, len).await?;
            finish(link, receive, len).await?;
            Pattern { writer, serial: len }.check(link, to, "a message comes from the rank named")?;
        }
    }
    Ok(())
}
