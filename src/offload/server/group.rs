//! One group on the node, from its opening until the network has let go of its memory.

use std::cell::Cell;
use std::collections::HashSet;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tiercoll_algorithms::{Error, Memory, Result, Span};
use tiercoll_sharp::{Grant, Node, lobby};

use super::Server;
use crate::offload::tether::Tether;
use crate::transport::{Address, Identity};
use crate::{Reduction, shm};

/// The node's work on spans. Its methods are safe because only [`Node`] sees it, which cuts every span from the group's
/// memory and lets only whole elements reach a kernel.
struct Kernels(Cell<Reduction<'static>>);

impl Memory for Kernels {
    fn copy(&self, to: Span, from: Span) {
        // SAFETY: see the type.
        unsafe { shm::copy(to, from) }
    }

    fn reduce(&self, to: Span, left: Span, right: Span) {
        // SAFETY: see the type.
        unsafe { self.0.get().apply(to, left, right) }
    }

    fn scratch(&self, _: usize) -> Result<Span> {
        Err(Error::Failed("a node has no memory beyond its quota".into()))
    }

    fn store(&self, to: Span, words: &[u64]) {
        self.copy(to.part(0, size_of_val(words)), Span::new(words.as_ptr() as usize, size_of_val(words)));
    }

    fn load(&self, from: Span, words: &mut [u64]) {
        self.copy(
            Span::new(words.as_mut_ptr() as usize, size_of_val(words)),
            from.part(0, size_of_val(words)),
        );
    }
}

pub struct Group<'a> {
    pub grant: Grant,
    /// The node, as the group's job knows it.
    pub name: String,
    pub peers: HashSet<Identity>,
    tag: u64,
    /// None once it has returned.
    task: Option<Pin<Box<dyn Future<Output = Result> + 'a>>>,
    _memory: Vec<u8>,
}

impl<'a> Group<'a> {
    pub fn start(server: &'a Server, group: lobby::Group, grant: Grant) -> Self {
        let (tag, job) = (group.tag, group.job);
        let peers: Vec<Address> =
            group.peers().map(|peer| Address::new(peer.identity, peer.socket.as_slice())).collect();
        // Zeroed, so that nothing of another job is in it.
        let mut memory = vec![0; grant.memory];
        let mut node =
            Node::new(group.place(), grant.window, Span::new(memory.as_mut_ptr() as usize, memory.len()));
        server.network.open(tag, peers.clone());
        let task = async move {
            let kernels = Kernels(Reduction::None.into());
            let link =
                Tether { network: &server.network, tag, peers: &peers, memory: &kernels, drives: false };
            let begin = |header: &tiercoll_sharp::Header| {
                let kernel =
                    header.subject.reduction.and_then(|(element, op)| Reduction::predefined(element, op));
                kernels.0.set(kernel.unwrap_or(Reduction::None));
            };
            while let Some(len) = node.serve(&link, begin).await? {
                server.ledger.borrow_mut().count(job, len);
            }
            Ok(())
        };
        Self {
            grant,
            name: format!("the aggregation node {}", group.own.socket.unwrap_or(server.socket())),
            peers: group.peers().map(|peer| peer.identity).collect(),
            tag,
            task: Some(Box::pin(task)),
            _memory: memory,
        }
    }

    /// Gives the group a turn. If it fails, all its peers are told why.
    pub fn has_ended(&mut self, server: &Server) -> bool {
        if let Some(task) = &mut self.task {
            let Poll::Ready(outcome) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
                return false;
            };
            self.task = None;
            if let Err(error) = outcome {
                tracing::info!(job = self.grant.job, %error, "a group has failed");
                server.failed.set(server.failed.get() + 1);
                server.network.abort(self.tag, &format!("{error} (reported by {})", self.name));
            }
        }
        server.network.try_close(self.tag)
    }
}
