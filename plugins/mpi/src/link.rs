//! The link between nodes over the host's own point-to-point messages, on a private communicator.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use tiercoll::transport::{Carried, Channel, Stall, Ticket};
use tiercoll::{Bootstrap, Collective, Error, Reason, Signature, Span};

use crate::hotline::{self, Hotline};
use crate::packing::Shape;
use crate::process::{in_hook, note_poll};
use crate::tag::{FAREWELL, Tags};
use crate::{Handle, Result, Status, host, twin};

/// The program must keep most of the host's context identifiers, of which MPICH has 2,048.
const MOST_SPLITS: usize = 256;
/// How many polls a transfer waits before it looks for a peer's farewell.
const SUSPICION: u32 = 4096;
/// Once in this many transfers, the notes that have come are read.
const ROUND: u32 = 1024;
/// How long a rank that gives up waits for the transfers that it cannot cancel.
const GRACE: Duration = Duration::from_secs(2);

/// The communicators of dropped links. A team may end inside the host, where freeing one is not safe.
static RETIRED: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
/// How many private communicators exist.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// Frees the communicators of dropped links. Call it only straight from one of the program's MPI calls.
pub(crate) fn free_retired() {
    if OPEN.load(Relaxed) != 0 {
        let retired = std::mem::take(&mut *RETIRED.lock().unwrap());
        for mut communicator in retired {
            // SAFETY: it is ours, and no longer in use.
            unsafe { (host().mpi.Comm_free)(&mut communicator) };
            OPEN.fetch_sub(1, Relaxed);
        }
    }
}

/// Forgets them, when MPI has ended and freed them itself.
pub(crate) fn forget_retired() {
    OPEN.fetch_sub(RETIRED.lock().unwrap().drain(..).count(), Relaxed);
}

#[derive(Clone, Copy)]
struct Transfer {
    request: Handle,
    peer: usize,
    signature: Signature,
    len: usize,
    receives: bool,
}

pub(crate) struct HostLink {
    communicator: Handle,
    rank: usize,
    ranks: usize,
    tags: Tags,
    /// By ticket. The free ones are listed in `vacant`.
    transfers: Vec<Option<Transfer>>,
    vacant: Vec<usize>,
    polls: u32,
    /// How many transfers have started, wrapping.
    started: u32,
    hotline: Option<Hotline>,
    /// Whether messages may be left unmatched, which makes it a fatal error in MPICH to free the communicator.
    abandoned: bool,
}

impl HostLink {
    /// Opens a link between the ranks of `parent`. Collective, and all ranks get the same answer.
    pub fn open(parent: Handle, members: &dyn Bootstrap) -> Result<Self, Reason> {
        let (host, rank, ranks, mut size) = (host(), members.rank(), members.ranks(), 0);
        let mut communicator;
        let colour = c_int::from(OPEN.load(Relaxed) >= MOST_SPLITS) * (rank as c_int + 1);
        let (mut bound, mut found) = (0, 0);
        // SAFETY: `parent` is alive, and the pointers are to what the functions write.
        unsafe {
            let split = || {
                // A split, unlike a duplicate, runs none of the program's attribute callbacks. It inherits the handler.
                let [mut made, mut handler] = [0; 2];
                (host.mpi.Comm_get_errhandler)(parent, &mut handler);
                (host.mpi.Comm_set_errhandler)(parent, host.errors_return);
                let code = (host.mpi.Comm_split)(parent, colour, 0, &mut made);
                (host.mpi.Comm_set_errhandler)(parent, handler);
                (host.mpi.Errhandler_free)(&mut handler);
                if code == 0 { Ok(made) } else { Err(code) }
            };
            let made = twin::create(parent).unwrap_or_else(split);
            communicator =
                made.map_err(|_| "the host could not make a communicator for messages between nodes")?;
            (host.mpi.Comm_set_errhandler)(communicator, host.errors_return);
            (host.mpi.Comm_size)(communicator, &mut size);
            if size as usize != ranks {
                (host.mpi.Comm_free)(&mut communicator);
                return Err("a rank has as many links between nodes as it may take from the host");
            }
            let holder = if host.has_world() { host.world } else { communicator };
            (host.mpi.Comm_get_attr)(holder, host.family().tag_bound_key(), &mut bound, &mut found);
        }
        OPEN.fetch_add(1, Relaxed);
        // SAFETY: the attribute is the address of an `int`.
        let tags = Tags::new(if found == 0 { 0 } else { unsafe { *(bound as *const c_int) } }, ranks);
        Ok(Self {
            communicator,
            rank,
            ranks,
            tags,
            transfers: Vec::new(),
            vacant: Vec::new(),
            polls: 0,
            started: 0,
            hotline: Hotline::open(communicator, members)?,
            abandoned: false,
        })
    }

    /// Starts a transfer on a span that stays valid until it ends.
    unsafe fn start(
        &mut self,
        peer: usize,
        signature: Signature,
        span: Span,
        receives: bool,
    ) -> Result<Ticket> {
        let (host, bytes, mut request) = (host(), Shape::bytes(span.len())?, 0);
        let (start, tag) = match receives {
            true => (host.mpi.Irecv, host.family().any_tag()),
            false => (host.mpi.Isend, self.tags.encode(signature)),
        };
        // SAFETY: the caller's promise.
        let code = unsafe {
            start(
                span.address(),
                bytes.count,
                bytes.datatype,
                peer as c_int,
                tag,
                self.communicator,
                &mut request,
            )
        };
        host.check("a message between nodes", code)?;
        self.started = self.started.wrapping_add(1);
        if self.started % ROUND == 1 {
            hotline::collect();
        }
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.transfers.push(None);
            self.transfers.len() - 1
        });
        self.transfers[index] = Some(Transfer { request, peer, signature, len: span.len(), receives });
        Ok(Ticket(index))
    }

    /// What a finished receive carried.
    fn received(&self, transfer: &Transfer, status: &Status, code: c_int) -> Result<Carried> {
        let (host, mut class, mut len) = (host(), 0, 0);
        // SAFETY: the pointers are to what the functions read and write.
        unsafe {
            if code != 0 {
                (host.mpi.Error_class)(code, &mut class);
            }
            (host.mpi.Get_elements_x)(status, host.byte, &mut len);
        }
        if code != 0 && class != host.family().error_truncate() {
            return Err(host.failure("a message between nodes", code));
        }
        let (tag, ours) = (status.0[host.family().status_source() + 1], transfer.signature);
        if code == 0 && tag == self.tags.encode(ours) {
            return Ok(Carried { len: len as usize, signature: ours });
        }
        self.identify(transfer, tag, (code == 0).then_some(len as usize))
    }

    /// Works out the signature of a message that was not the expected one. `len` is `None` if it did not fit.
    #[cold]
    fn identify(&self, transfer: &Transfer, tag: c_int, len: Option<usize>) -> Result<Carried> {
        let &Transfer { peer, signature: ours, .. } = transfer;
        if tag == FAREWELL {
            return Err(departure(peer));
        }
        let (call, bytes) = self.tags.decode(tag);
        let call = if call == self.tags.decode(self.tags.encode(ours)).0 { ours.call } else { call };
        let collective = Signature { call, bytes: 0 }.collective();
        let pairwise = collective.is_some_and(Collective::compares_pairs);
        // A size that the tag could not hold is known all the same if it is ours, or the message's own.
        let guesses = [Some(ours.bytes), len.map(|len| len as u64)];
        let fits = |&bytes: &u64| self.tags.encode(Signature { call, bytes }) == tag;
        match bytes.or_else(|| guesses.into_iter().flatten().rev().find(fits)) {
            Some(bytes) => {
                let longer = if pairwise { bytes as usize } else { 0 }.max(transfer.len + 1);
                Ok(Carried { len: len.unwrap_or(longer), signature: Signature { call, bytes } })
            }
            None => {
                let name = |collective: Option<Collective>| collective.map_or("a call", Collective::name);
                let size = if len.is_none() { "more bytes" } else { "another size or other counts" };
                Err(Error::Failed(format!(
                    "the ranks' calls differ: rank {} has {} of {} bytes, but rank {peer} has {} of {size}",
                    self.rank,
                    name(ours.collective()),
                    ours.bytes,
                    name(collective),
                )))
            }
        }
    }

    /// Whether the farewell of `peer` has come. One of the receives may have taken it.
    fn has_left(&self, peer: usize) -> bool {
        let took_it = |transfer: &Transfer| {
            let (host, mut done, mut status) = (host(), 0, Status::default());
            // SAFETY: the request is alive, and stays so.
            unsafe { (host.mpi.Request_get_status)(transfer.request, &mut done, &mut status) };
            done != 0 && status.0[host.family().status_source() + 1] == FAREWELL
        };
        self.probe(peer as c_int, FAREWELL).is_some()
            || self.transfers.iter().flatten().filter(|it| it.receives && it.peer == peer).any(took_it)
    }

    /// The source and tag of a message from `peer` with `tag` that no receive has matched.
    fn probe(&self, peer: c_int, tag: c_int) -> Option<(c_int, c_int)> {
        let (host, mut found, mut status) = (host(), 0, Status::default());
        // SAFETY: the pointers are to what the function writes.
        unsafe { (host.mpi.Iprobe)(peer, tag, self.communicator, &mut found, &mut status) };
        let source = host.family().status_source();
        (found != 0).then(|| (status.0[source], status.0[source + 1]))
    }
}

pub(crate) fn departure(peer: usize) -> Error {
    Error::Failed(format!("rank {peer} gave up on this communicator after an error, which it has reported"))
}

/// Ends `request` if it is complete, and gives its error code.
pub(crate) fn finished(request: &mut Handle, status: &mut Status) -> Option<c_int> {
    let (host, mut done) = (host(), 0);
    if in_hook() && !host.shell.is_complete(*request) {
        return None;
    }
    // SAFETY: the request is ours and alive.
    let code = unsafe { (host.mpi.Test)(request, &mut done, status) };
    if done == 0 && code == 0 {
        note_poll();
        return None;
    }
    Some(code)
}

impl Channel for HostLink {
    fn name(&self) -> &'static str {
        "host"
    }

    fn calls_host(&self) -> bool {
        true
    }

    unsafe fn send(&mut self, peer: usize, signature: Signature, from: Span) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        unsafe { self.start(peer, signature, from, false) }
    }

    unsafe fn receive(&mut self, peer: usize, expected: Signature, to: Span) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        unsafe { self.start(peer, expected, to, true) }
    }

    fn test(&mut self, Ticket(index): Ticket) -> Poll<Result<Carried>> {
        let (mut transfer, mut status) = (self.transfers[index].expect("a live ticket"), Status::default());
        let Some(code) = finished(&mut transfer.request, &mut status) else {
            self.polls = self.polls.saturating_add(1);
            // A receive gets its peer's farewell as its message, and a send must look for it.
            if self.polls >= SUSPICION && !transfer.receives && !in_hook() {
                self.polls = 0;
                if self.has_left(transfer.peer) {
                    return Poll::Ready(Err(departure(transfer.peer)));
                }
            }
            return Poll::Pending;
        };
        (self.transfers[index], self.polls) = (None, 0);
        self.vacant.push(index);
        Poll::Ready(if transfer.receives {
            self.received(&transfer, &status, code)
        } else {
            let Transfer { len, signature, .. } = transfer;
            host().check("a message between nodes", code).map(|()| Carried { len, signature })
        })
    }

    fn tell(&mut self, peer: usize, stall: Stall) {
        self.hotline.iter().for_each(|hotline| hotline.tell(peer, Some(stall)));
    }

    fn stalls(&mut self) -> Result<Vec<(usize, Stall)>> {
        self.hotline.as_ref().map_or(Ok(Vec::new()), Hotline::stalls)
    }

    fn abandon(&mut self, _: &str) {
        let (host, communicator, started) = (host(), self.communicator, Instant::now());
        self.abandoned = true;
        let mut transfers: Vec<Transfer> = self.transfers.drain(..).flatten().collect();
        // SAFETY: the requests are ours and alive, and the new messages have no buffer.
        unsafe {
            for transfer in transfers.iter_mut().filter(|transfer| transfer.receives) {
                (host.mpi.Cancel)(&mut transfer.request);
            }
            for peer in (0..self.ranks as c_int).filter(|&peer| peer as usize != self.rank) {
                // A peer that waits for a send inside the host's progress engine cannot look for the farewell.
                self.hotline.iter().for_each(|hotline| hotline.tell(peer as usize, None));
                let mut request = 0;
                if (host.mpi.Isend)(0, 0, host.byte, peer, FAREWELL, communicator, &mut request) == 0 {
                    (host.mpi.Request_free)(&mut request);
                }
            }
            // A send cannot be cancelled. It ends when its peer, giving up too, discards it as is done here.
            loop {
                transfers.retain_mut(|it| finished(&mut it.request, &mut Status::default()).is_none());
                if in_hook() || started.elapsed() > GRACE {
                    break;
                }
                match self.probe(host.family().any_source(), host.family().any_tag()) {
                    Some((peer, tag)) => {
                        (host.mpi.Recv)(0, 0, host.byte, peer, tag, communicator, &mut Status::default());
                    }
                    None if transfers.is_empty() => break,
                    None => std::thread::yield_now(),
                }
            }
            for mut transfer in transfers {
                (host.mpi.Request_free)(&mut transfer.request);
            }
        }
    }
}

impl Drop for HostLink {
    fn drop(&mut self) {
        if !self.abandoned {
            RETIRED.lock().unwrap().push(self.communicator);
        }
    }
}
