//! Notes between the ranks of a link over the host, apart from its messages: that one has stalled, or given up.
//!
//! A link's receives take any tag, so notes need a communicator of their own, an exchange. A note may never be read,
//! and freeing a communicator that has unread messages harms both families of MPI. So exchanges last until MPI ends,
//! and links share them: the world's serves every later link.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, Once};

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;
use tiercoll::transport::Stall;
use tiercoll::{Bootstrap, Reason, Signature};

use crate::abi::Predefined;
use crate::link::{departure, finished};
use crate::{Handle, Result, Status, host, never_copy, twin};

/// How many exchanges a process may take from the host. Links that none of them covers do without notes.
const MOST_EXCHANGES: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Note {
    link: u64,
    /// The number of the stalled call, which counts from 1, or 0 from a rank that gives up.
    call: u64,
    bytes: u64,
    signature: u32,
    rank: u32,
}

/// A message under way, and its memory.
struct Letter(Handle, Box<Note>);

#[derive(Clone, Copy)]
struct Exchange {
    /// The name of the link that it was made for.
    name: u64,
    communicator: Handle,
    rank: usize,
    ranks: usize,
}

// The host is never called under these three locks, and nobody waits for the fourth until MPI ends.
static EXCHANGES: Mutex<Vec<Exchange>> = Mutex::new(Vec::new());
/// For each live link, the latest note from each rank.
static READ: Mutex<BTreeMap<u64, BTreeMap<u32, Note>>> = Mutex::new(BTreeMap::new());
static SENDS: Mutex<Vec<Letter>> = Mutex::new(Vec::new());
/// The receive on each exchange.
static RECEIVES: Mutex<BTreeMap<Handle, Letter>> = Mutex::new(BTreeMap::new());
static CLOSED: AtomicBool = AtomicBool::new(false);

/// What each rank of a new link says.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    /// Rank 0's names the link.
    random: u64,
    /// The name of its largest exchange or 0, and its rank there.
    exchange: u64,
    place: u32,
    has_room: u32,
}

/// One link's share of an exchange.
pub(crate) struct Hotline {
    link: u64,
    rank: usize,
    exchange: Handle,
    /// Each rank's rank in the exchange.
    places: Box<[u32]>,
}

impl Hotline {
    /// Finds or makes an exchange for the `members` of a link's `communicator`, on all of them or none. Collective.
    pub fn open(communicator: Handle, members: &dyn Bootstrap) -> Result<Option<Self>, Reason> {
        let (rank, ranks) = (members.rank(), members.ranks());
        let usable = !CLOSED.load(Relaxed) && host().has_world();
        let known = EXCHANGES.lock().unwrap().clone();
        let largest = known.iter().max_by_key(|exchange| exchange.ranks).filter(|_| usable);
        let mine = Card {
            random: RandomState::new().hash_one(communicator) | 1,
            exchange: largest.map_or(0, |exchange| exchange.name),
            place: largest.map_or(0, |exchange| exchange.rank as u32),
            has_room: (usable && known.len() < MOST_EXCHANGES).into(),
        };
        let mut cards = vec![mine; ranks];
        members.allgather(bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut cards))?;

        let link = cards[0].random;
        let (exchange, places) = match largest.filter(|it| cards.iter().all(|card| card.exchange == it.name))
        {
            Some(shared) => (shared.communicator, cards.iter().map(|card| card.place).collect()),
            None if cards.iter().any(|card| card.has_room == 0) => return Ok(None),
            None => {
                let Ok(communicator) = copy_of(communicator) else { return Ok(None) };
                EXCHANGES.lock().unwrap().push(Exchange { name: link, communicator, rank, ranks });
                close_with_mpi();
                (communicator, (0..ranks as u32).collect())
            }
        };
        READ.lock().unwrap().insert(link, BTreeMap::new());
        Ok(Some(Self { link, rank, exchange, places }))
    }

    /// Tells `peer` of a stall, or else that this rank gives up.
    pub fn tell(&self, peer: usize, stall: Option<Stall>) {
        let Stall { call, signature } = stall.unwrap_or(Stall { call: 0, signature: Signature::default() });
        let (link, rank) = (self.link, self.rank as u32);
        let note = Note { link, call, bytes: signature.bytes, signature: signature.call, rank };
        let letter = Letter::start(host().mpi.Isend, note, self.places[peer] as c_int, self.exchange);
        SENDS.lock().unwrap().extend(letter);
    }

    /// Like [`Channel::stalls`](tiercoll::transport::Channel::stalls).
    pub fn stalls(&self) -> Result<Vec<(usize, Stall)>> {
        collect();
        let read = |note: &Note| match *note {
            Note { call: 0, rank, .. } => Err(departure(rank as usize)),
            Note { call, bytes, signature, rank, .. } => {
                Ok((rank as usize, Stall { call, signature: Signature { call: signature, bytes } }))
            }
        };
        READ.lock().unwrap()[&self.link].values().map(read).collect()
    }
}

impl Drop for Hotline {
    fn drop(&mut self) {
        READ.lock().unwrap().remove(&self.link);
    }
}

type Start = unsafe extern "C" fn(usize, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;

impl Letter {
    fn start(start: Start, note: Note, peer: c_int, exchange: Handle) -> Option<Self> {
        let mut letter = Self(0, Box::new(note));
        let (address, len) = (&raw mut *letter.1 as usize, size_of::<Note>() as c_int);
        // SAFETY: until it is closed the exchange is alive, and a letter is kept until its request has ended.
        let started = !CLOSED.load(Relaxed)
            && unsafe { start(address, len, host().byte, peer, 0, exchange, &mut letter.0) } == 0;
        started.then_some(letter)
    }

    fn has_ended(&mut self) -> bool {
        finished(&mut self.0, &mut Status::default()).is_some()
    }
}

/// Reads the notes that have come, unless another call is doing so. A rank that is always late, and so never
/// stalls, must call it now and then too.
pub(crate) fn collect() {
    let Ok(mut receives) = RECEIVES.try_lock() else { return };
    let exchanges: SmallVec<[Exchange; MOST_EXCHANGES]> = EXCHANGES.lock().unwrap()[..].into();
    for Exchange { communicator, .. } in exchanges {
        let (receive, anyone) = (host().mpi.Irecv, host().family().any_source());
        let next = || Letter::start(receive, Note::zeroed(), anyone, communicator);
        while let Some(mut letter) = receives.remove(&communicator).or_else(next) {
            if !letter.has_ended() {
                receives.insert(communicator, letter);
                break;
            }
            if let Some(notes) = READ.lock().unwrap().get_mut(&letter.1.link) {
                notes.insert(letter.1.rank, *letter.1);
            }
        }
    }
    let mut sends = std::mem::take(&mut *SENDS.lock().unwrap());
    sends.retain_mut(|letter| !letter.has_ended());
    SENDS.lock().unwrap().append(&mut sends);
}

/// A new communicator with the ranks of a link's. Collective.
fn copy_of(link: Handle) -> Result<Handle, c_int> {
    // SAFETY: the link is alive, and only the call that opens it is using it.
    unsafe {
        twin::create(link).unwrap_or_else(|| {
            let mut copy = 0;
            let code = (host().mpi.Comm_split)(link, 0, 0, &mut copy);
            if code == 0 { Ok(copy) } else { Err(code) }
        })
    }
}

/// Ends the requests on the exchanges, before MPI ends. Later notes are not sent.
pub(crate) fn close() {
    collect();
    CLOSED.store(true, Relaxed);
    let (mpi, receives) = (&host().mpi, std::mem::take(&mut *RECEIVES.lock().unwrap()));
    let sends = std::mem::take(&mut *SENDS.lock().unwrap());
    // SAFETY: the requests are ours and alive, and a send that has not ended keeps its memory.
    unsafe {
        for mut letter in receives.into_values() {
            (mpi.Cancel)(&mut letter.0);
            while !letter.has_ended() {}
        }
        for Letter(mut request, note) in sends {
            (mpi.Request_free)(&mut request);
            Box::leak(note);
        }
    }
}

/// Has the exchanges closed at the start of `MPI_Finalize`, which deletes the attributes of `MPI_COMM_SELF`.
fn close_with_mpi() {
    extern "C" fn deleted(_: Handle, _: c_int, _: usize, _: usize) -> c_int {
        close();
        0
    }
    static ARRANGED: Once = Once::new();
    let (host, mut key) = (host(), 0);
    // SAFETY: the callbacks have the types that MPI asks for, and there is a world.
    ARRANGED.call_once(|| unsafe {
        (host.mpi.Comm_create_keyval)(never_copy, deleted, &mut key, 0);
        (host.mpi.Comm_set_attr)(Predefined::SELF.handle(host.library), key, 0);
        (host.mpi.Comm_free_keyval)(&mut key);
    });
}
