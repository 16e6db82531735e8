//! A team's channel: one tag of the process's network.

use std::sync::Arc;
use std::task::Poll;

use tiercoll_algorithms::{Error, Result, Signature, Span};

use super::{Address, Carried, Channel, Failure, Route, Stall, Ticket};
use crate::Context;

/// Whom `rank` tells of a failure. Each passes it on, so it reaches all in few steps and by several ways.
pub(crate) fn relays(addresses: &[Address], rank: usize) -> Vec<Address> {
    let distances = std::iter::successors(Some(1), |distance| Some(2 * distance));
    distances
        .take_while(|&it| it < addresses.len())
        .map(|it| addresses[(rank + it) % addresses.len()])
        .collect()
}

impl Failure {
    /// The failure in words, for a group whose ranks are at `addresses` and are known to users by `number`.
    pub(crate) fn among(self, addresses: &[Address], number: impl Fn(usize) -> usize) -> String {
        let Self::Lost { peer, why } = &self else { return self.to_string() };
        let Some(rank) = addresses.iter().position(|address| address.identity == *peer) else {
            return self.to_string();
        };
        let host = addresses[rank].sockets().next().map(|socket| format!(" on {}", socket.ip()));
        format!("rank {}{} {why}", number(rank), host.unwrap_or_default())
    }
}

pub struct Tagged {
    context: Arc<Context>,
    route: Route,
    tag: u64,
}

impl Tagged {
    /// Opens `tag`. Nobody may use it until every rank has.
    pub fn open(context: Arc<Context>, route: Route, rank: usize, tag: u64) -> Self {
        route.network.open(tag, relays(&route.addresses, rank));
        Self { context, route, tag }
    }

    fn explain(&self, failure: Failure) -> Error {
        Error::Failed(failure.among(&self.route.addresses, |rank| self.route.numbers[rank] as usize))
    }
}

impl Channel for Tagged {
    fn name(&self) -> &'static str {
        self.route.network.name()
    }

    fn calls_host(&self) -> bool {
        false
    }

    unsafe fn send(&mut self, peer: usize, signature: Signature, from: Span) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        unsafe { self.route.network.send(&self.route.addresses[peer], self.tag, signature, from) }
            .map_err(|it| self.explain(it))
    }

    unsafe fn receive(&mut self, peer: usize, _: Signature, to: Span) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        unsafe { self.route.network.receive(&self.route.addresses[peer], self.tag, to) }
            .map_err(|it| self.explain(it))
    }

    fn test(&mut self, ticket: Ticket) -> Poll<Result<Carried>> {
        let outcome = self.route.network.test(ticket);
        if self.route.network.take_detour() {
            self.context
                .report
                .fell_back("rdma", "a buffer could not be registered (ulimit -l), so it went by TCP");
        }
        outcome.map_err(|failure| self.explain(failure))
    }

    fn tell(&mut self, peer: usize, stall: Stall) {
        let mut wires = self.route.network.wires();
        wires.matching.tell(self.route.addresses[peer], self.tag, stall);
        wires.settle();
    }

    fn stalls(&mut self) -> Result<Vec<(usize, Stall)>> {
        let stalls = self.route.network.wires().matching.stalls(self.tag).map_err(|it| self.explain(it))?;
        let told = |(rank, address): (usize, &Address)| Some((rank, *stalls.get(&address.identity)?));
        Ok(self.route.addresses.iter().enumerate().filter_map(told).collect())
    }

    fn abandon(&mut self, why: &str) {
        self.route.network.abandon(self.tag, why);
    }
}

impl Drop for Tagged {
    fn drop(&mut self) {
        self.route.network.close(self.tag);
    }
}
