//! The node's lobby: it takes requests in, and sends each peer its replies in order.

use std::collections::{HashMap, VecDeque};
use std::task::Poll;

use tiercoll_algorithms::{Signature, Span};
use tiercoll_sharp::lobby::{self, Reply};

use crate::transport::{Address, Identity, LOBBY, Network, Ticket};

/// The bytes of one peer's requests and replies past which it is dropped, and what each costs beyond its own.
const MOST: usize = 1 << 20;
const RECORD: usize = 256;
/// The most requests taken in before the groups have a turn.
const TURN: usize = 16;

/// One peer's transfers under way, with their memory.
#[derive(Default)]
struct Desk {
    requests: VecDeque<(Ticket, Vec<u8>)>,
    replies: Vec<(Ticket, Vec<u8>)>,
}

impl Desk {
    fn load(&self) -> usize {
        self.requests.iter().chain(&self.replies).map(|(_, bytes)| RECORD + bytes.len()).sum()
    }
}

fn span(bytes: &mut [u8]) -> Span {
    Span::new(bytes.as_mut_ptr() as usize, bytes.len())
}

#[derive(Default)]
pub struct Requests(HashMap<Identity, Desk>);

impl Requests {
    pub fn has(&self, peer: Identity) -> bool {
        self.0.contains_key(&peer)
    }

    /// Advances the network and answers what has come. Gives the number of peers that it dropped.
    pub fn turn(&mut self, network: &Network, mut answer: impl FnMut(Identity, &[u8]) -> Reply) -> u64 {
        let mut dropped = 0;
        for (peer, len) in (0..TURN).map_while(|_| network.probe(LOBBY).ok().flatten()) {
            let desk = self.0.entry(peer.identity()).or_default();
            let mut taken = None;
            if len > lobby::LONGEST || desk.load() > MOST {
                dropped += 1;
                network.disconnect(peer.identity());
            } else {
                let mut bytes = vec![0; len];
                // SAFETY: the desk keeps the bytes until the transfer has ended.
                taken = unsafe { network.receive(&peer, LOBBY, span(&mut bytes)) }.ok().zip(Some(bytes));
            }
            match taken {
                Some(request) => desk.requests.push_back(request),
                // This clears the lobby of what lost peers left there.
                None => drop(network.forget_lost(|_| true)),
            }
        }
        self.0.retain(|&peer, desk| {
            while let Some(Poll::Ready(outcome)) =
                desk.requests.front().map(|(ticket, _)| network.collect(*ticket))
            {
                let (_, request) = desk.requests.pop_front().expect("it was just seen");
                if outcome.is_ok() {
                    let (address, mut reply) =
                        (Address::new(peer, &[]), lobby::encode(&answer(peer, &request)));
                    // SAFETY: as for the receive.
                    let sent =
                        unsafe { network.send(&address, LOBBY, Signature::default(), span(&mut reply)) };
                    desk.replies.extend(sent.map(|ticket| (ticket, reply)));
                }
            }
            desk.replies.retain(|(ticket, _)| network.collect(*ticket).is_pending());
            desk.load() > 0
        });
        dropped
    }
}
