//! The simulated [`Link`].
//!
//! A message's contents are taken when its send starts and put in place when its receive is finished; nothing
//! may touch either span in between. Its head passes the ports on its route one event at a time, so that
//! messages queue at each in the order in which they reach it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Failure;
use super::agenda::Event;
use super::content::{Content, Run, Runs};
use super::costs::Distance::{self, Cluster, Switch};
use super::world::{Checked, Simulated, Wait, World};
use crate::{Error, Link, Result, Signature, Span};

/// A simulated send or receive under way.
#[derive(Debug, Default)]
pub struct Transfer {
    pub(super) number: usize,
    pub(super) sending: bool,
}

/// A send or a receive.
#[derive(Clone, Copy)]
struct End {
    span: Span,
    /// Whether a receive must be filled.
    exact: bool,
    call: usize,
    signature: Signature,
    started: f64,
}

#[derive(Default)]
struct Message {
    from: usize,
    to: usize,
    send: Option<End>,
    receive: Option<End>,
    runs: Runs,
    depth: usize,
    eager: bool,
    /// Whether its receiver's answer has queued behind that host's own data.
    answered: bool,
    /// The ports that it has passed.
    hops: usize,
    /// When its first and its last byte reach the next port.
    head: f64,
    tail: f64,
    left: Option<f64>,
    arrived: Option<f64>,
    /// How many of its ends are finished.
    finished: u8,
}

/// All messages of which an end is started and not both are finished.
#[derive(Default)]
pub(super) struct Messages {
    all: Vec<Message>,
    free: Vec<usize>,
    /// For each sender and receiver, the messages that have one end only: all sends, or all receives.
    unmatched: FxHashMap<(u32, u32), VecDeque<u32>>,
    /// For each host's outward port, the bytes of the sends that wait for an answer. Kept only if answers stall.
    unanswered: FxHashMap<usize, usize>,
}

impl Messages {
    /// The message that the next send, or the next receive, between a pair belongs to.
    fn next(&mut self, from: usize, to: usize, sending: bool) -> usize {
        let mut queue = match self.unmatched.entry((from as u32, to as u32)) {
            Entry::Occupied(queue) => queue,
            Entry::Vacant(place) => place.insert_entry(VecDeque::new()),
        };
        let oldest = queue.get().front().map(|&number| number as usize);
        if let Some(number) = oldest.filter(|&number| self.all[number].send.is_some() != sending) {
            queue.get_mut().pop_front();
            if queue.get().is_empty() {
                queue.remove();
            }
            return number;
        }
        let number = self.free.pop().unwrap_or_else(|| {
            self.all.push(Message::default());
            self.all.len() - 1
        });
        self.all[number] = Message { from, to, ..Message::default() };
        queue.get_mut().push_back(number as u32);
        number
    }

    pub fn describe(&self, transfer: Transfer) -> String {
        let Message { from, to, .. } = self.all[transfer.number];
        if transfer.sending {
            format!("for rank {to} to receive")
        } else {
            format!("for rank {from} to send")
        }
    }

    pub fn all_matched(&self) -> std::result::Result<(), Failure> {
        let Some(&(from, to)) = self.unmatched.keys().min() else { return Ok(()) };
        Err(Failure::Misuse {
            rank: from as usize,
            what: format!("sends a message that rank {to} never receives"),
        })
    }
}

/// The ports between two ranks, each with whether it is on the sender's side.
fn route(distance: Distance) -> &'static [(Distance, bool)] {
    match distance {
        Switch => &[(Switch, true), (Switch, false)],
        Cluster => &[(Switch, true), (Cluster, true), (Cluster, false), (Switch, false)],
        _ => &[],
    }
}

impl World<'_> {
    fn start(
        &mut self,
        rank: usize,
        peer: usize,
        span: Span,
        sending: bool,
        exact: bool,
    ) -> Checked<Transfer> {
        if peer == rank || peer >= self.ranks.len() {
            return Err(format!("exchanges a message with rank {peer} of {}", self.ranks.len()));
        }
        let level = self.machine.costs.at(self.machine.distance(rank, peer));
        let (from, to) = if sending { (rank, peer) } else { (peer, rank) };
        let number = self.messages.next(from, to, sending);
        if sending {
            self.messages.all[number].runs = self.read(rank, span)?;
            self.ranks[rank].memory.sending.add(span, number);
            self.ranks[rank].clock += level.overhead;
        } else {
            // What a short message leaves of the span is not to be relied on.
            self.write(rank, span, &[Run::new(0..span.len(), Content::Unwritten, 0)])?;
            self.ranks[rank].memory.receiving.add(span, number);
        }

        if sending && self.stalls(from, to, span.len()) {
            *self.unanswered(from) += span.len();
        }

        let (process, message) = (&mut self.ranks[rank], &mut self.messages.all[number]);
        process.transfers += 1;
        let end =
            End { span, exact, call: process.call, signature: process.signature, started: process.clock };
        if sending {
            (message.send, message.depth) = (Some(end), process.depth + 1);
            message.eager = self.agenda.toss().unwrap_or(span.len() <= self.machine.costs.eager);
        } else {
            message.receive = Some(end);
        }
        message.head = match (message.send, message.receive) {
            (Some(send), Some(receive)) if send.call != receive.call => {
                let (sent, received) = (send.call, receive.call);
                return Err(format!(
                    "matches rank {from}'s send of call {sent} with a receive of call {received}"
                ));
            }
            (Some(send), _) if message.eager && sending => send.started,
            // The sender asks, and the receiver answers once it is ready.
            (Some(send), Some(receive)) if !message.eager => {
                receive.started.max(send.started + level.latency) + level.latency
            }
            _ => return Ok(Transfer { number, sending }),
        };
        self.agenda.add(message.head, Event::Hop(number as u32));
        Ok(Transfer { number, sending })
    }

    /// Whether a message has to wait for an answer that queues behind data.
    fn stalls(&self, from: usize, to: usize, len: usize) -> bool {
        let costs = &self.machine.costs;
        costs.stall > 0.0
            && len > costs.eager
            && self.agenda.is_timed()
            && self.machine.distance(from, to) >= Switch
    }

    fn unanswered(&mut self, rank: usize) -> &mut usize {
        self.messages.unanswered.entry(self.machine.port(rank, Switch, true)).or_default()
    }

    /// How long an answer that `rank` gives at `time` stays in its host's queue.
    ///
    /// Hosts that answer each other race: the data of the first to get its answer holds up the answer that it gives.
    /// A model without noise would call every such race a tie, so all answers get the mean delay.
    fn stall(&mut self, rank: usize, time: f64) -> f64 {
        let queued = (self.ports[self.machine.port(rank, Switch, true)] - time).max(0.0);
        let coming = *self.unanswered(rank) as f64 / self.machine.costs.switch.shared;
        self.machine.costs.stall * (queued + coming)
    }

    /// Moves a message through the next port on its route.
    pub fn hop(&mut self, number: usize) {
        let Message { from, to, hops, mut head, mut tail, send, answered, .. } = self.messages.all[number];
        let (len, distance) = (send.map_or(0, |send| send.span.len()), self.machine.distance(from, to));
        if hops == 0 && self.stalls(from, to, len) {
            if !answered {
                head += self.stall(to, head);
                let message = &mut self.messages.all[number];
                (message.answered, message.head) = (true, head);
                return self.agenda.add(head, Event::Hop(number as u32));
            }
            *self.unanswered(from) -= len;
        }
        let level = self.machine.costs.at(distance);
        let route = if self.agenda.is_timed() { route(distance) } else { &[] };
        if let Some(&(port, outward)) = route.get(hops) {
            let (first, last) = self.pass(if outward { from } else { to }, port, outward, head, len);
            (head, tail) = (first, tail.max(last));
        }
        let message = &mut self.messages.all[number];
        if hops == 0 {
            tail = tail.max(head + len as f64 / level.bandwidth);
            message.left = Some(tail);
            (head, tail) = (head + level.latency, tail + level.latency);
        }
        (message.hops, message.head, message.tail) = (hops + 1, head, tail);
        let arrives = hops + 1 >= route.len();
        if arrives {
            message.arrived = Some(tail);
            self.count(distance, len);
        } else {
            self.agenda.add(head, Event::Hop(number as u32));
        }
        for rank in [(hops == 0).then_some(from), arrives.then_some(to)].into_iter().flatten() {
            if self.ranks[rank].waits.iter().any(|wait| matches!(*wait, Wait::Message(it, _) if it == number))
            {
                self.wake(rank);
            }
        }
    }

    fn count(&mut self, distance: Distance, len: usize) {
        if distance < Switch {
            self.outcome.lines += 1 + (len / super::memory::LINE) as u64;
            return;
        }
        self.outcome.messages += 1;
        self.outcome.network_bytes += len as u64;
        if distance == Cluster {
            self.outcome.switch_bytes += len as u64;
        }
    }

    pub fn has_ended(&mut self, rank: usize, transfer: Transfer) -> bool {
        let message = &self.messages.all[transfer.number];
        let ended = if transfer.sending { message.left } else { message.arrived };
        ended.inspect(|&time| self.advance(rank, time)).is_some()
    }

    fn finish(&mut self, rank: usize, Transfer { number, sending }: Transfer) -> Checked<Result<usize>> {
        let message = &mut self.messages.all[number];
        let (peer, depth) = (message.from, message.depth);
        let send = message.send.expect("a message that has left was sent");
        self.ranks[rank].transfers -= 1;
        message.finished += 1;
        if message.finished == 2 {
            self.messages.free.push(number);
        }
        let Some(receive) = message.receive.filter(|_| !sending) else {
            self.ranks[rank].memory.sending.remove(send.span, number);
            // A post that it was sent from must still be there.
            return self.read(rank, send.span.part(0, 1)).map(|_| Ok(send.span.len()));
        };

        let (len, room) = (send.span.len(), receive.span.len());
        let (ours, theirs) = (receive.signature, send.signature);
        if ours != theirs {
            return Ok(Err(Error::Mismatch { peer, ours, theirs }));
        }
        if len > room || receive.exact && len < room {
            let sized = |len: usize| Signature { bytes: len as u64, ..ours };
            return Ok(Err(Error::Mismatch { peer, ours: sized(room), theirs: sized(len) }));
        }
        let runs = std::mem::take(&mut message.runs);
        let process = &mut self.ranks[rank];
        process.memory.receiving.remove(receive.span, number);
        process.depth = process.depth.max(depth);
        process.clock += self.machine.costs.at(self.machine.distance(rank, peer)).overhead;
        self.write(rank, receive.span, &runs).map(|()| Ok(len))
    }
}

impl Link for Simulated<'_> {
    type Transfer = Transfer;

    fn send(&self, peer: usize, from: Span) -> Result<Transfer> {
        Ok(self.act(|world, rank| world.start(rank, peer, from, true, true)))
    }

    fn receive(&self, peer: usize, to: Span) -> Result<Transfer> {
        Ok(self.act(|world, rank| world.start(rank, peer, to, false, true)))
    }

    fn receive_up_to(&self, peer: usize, to: Span) -> Result<Transfer> {
        Ok(self.act(|world, rank| world.start(rank, peer, to, false, false)))
    }

    async fn finish(&self, transfer: Transfer) -> Result<usize> {
        self.wait(Wait::Message(transfer.number, transfer.sending)).await;
        self.act(|world, rank| world.finish(rank, transfer).map(Some)).unwrap_or(Ok(0))
    }
}
