//! Keeps a long-lived server's records from growing with every peer that it has had.

use super::{Half, Matching};
use crate::transport::{Identity, LOBBY};

impl Matching {
    pub fn collected(&self) -> usize {
        self.tickets - self.transfers.len()
    }

    pub fn forget_lost(&mut self, needed: impl Fn(Identity) -> bool) -> Vec<Identity> {
        let settled = &self.losses.settled;
        if settled.is_empty() {
            return Vec::new();
        }
        let forgotten: Vec<Identity> = settled.keys().copied().filter(|&peer| !needed(peer)).collect();
        let mut dropped = Vec::new();
        for (&tag, mailbox) in &mut self.mailboxes {
            // What a lost peer left in the lobby gets no answer, and would keep others from being found there.
            let is_gone =
                |peer: &Identity| settled.contains_key(peer) && (tag == LOBBY || forgotten.contains(peer));
            mailbox.next.retain(|peer, _| !is_gone(peer));
            mailbox.stalls.retain(|peer, _| !is_gone(peer));
            for halves in [&mut mailbox.inbound, &mut mailbox.outbound] {
                dropped.extend(halves.extract_if(|(peer, _), _| is_gone(peer)));
            }
        }
        for ((peer, _), half) in dropped {
            if let Half::Theirs(frame, payload) = half {
                self.discharge(peer, &frame, &payload);
            }
        }
        for peer in &forgotten {
            self.losses.settled.remove(peer);
            self.accounts.remove(peer);
        }
        forgotten
    }
}
