//! The simulated [`Offload`]: the first node's leader stands in for the trees.
//!
//! This checks the hierarchy around them, and its times say nothing of a real tree. The trees' own protocol is
//! simulated where it is defined, on [servers](super::check_with_servers).

use super::Simulated;
use crate::{Aggregation, Board, Link, Memory, Offload, Piece, Rank, Result, Span};

/// Fewer than rules ask for at times, as when a quota is spent.
const LANES: usize = 3;

impl Offload for Simulated<'_> {
    fn lanes(&self) -> usize {
        LANES
    }

    async fn aggregate(&self, Aggregation { len, give, take, .. }: Aggregation) -> Result {
        let placement = self.placement();
        let leader = |node: usize| placement.ranks_on(node)[self.member()] as usize;
        let send = async |peer: usize, from: Span| self.finish(self.send(peer, from)?).await;
        let receive = async |peer: usize, to: Span| self.finish(self.receive(peer, to)?).await;
        let header = self.scratch(4 * size_of::<u64>())?;
        if self.rank() != leader(0) {
            self.store(
                header,
                &[give.offset, give.span.len(), take.offset, take.span.len()].map(|it| it as u64),
            );
            send(leader(0), header).await?;
            send(leader(0), give.span).await?;
            return receive(leader(0), take.span).await.map(drop);
        }

        let (vector, operand) = (self.scratch(len)?, self.scratch(len)?);
        let place = |piece: Piece| vector.part(piece.offset, piece.span.len());
        self.copy(place(give), give.span);
        let mut takes = Vec::new();
        for peer in (1..placement.nodes()).map(leader) {
            let mut words = [0; 4];
            receive(peer, header).await?;
            self.load(header, &mut words);
            let [given, taken] = [0, 2].map(|at| vector.part(words[at] as usize, words[at + 1] as usize));
            if given == place(give) {
                receive(peer, operand.part(0, given.len())).await?;
                self.reduce(given, given, operand.part(0, given.len()));
            } else {
                receive(peer, given).await?;
            }
            takes.push((peer, taken));
        }
        for (peer, taken) in takes {
            send(peer, taken).await?;
        }
        self.copy(take.span, place(take));
        Ok(())
    }
}
