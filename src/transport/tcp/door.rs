//! Listens, calls, and keeps each connection until its handshake is through.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::Socket;

use super::handshake::{self, ADMITTED, CROSSED, Challenge, Claim, DISOWNED, Proof, Transcript};
use super::ready;
use super::tuning::Tuning;
use crate::transport::address::{Address, Identity, RAILS, SLOTS, Secret, is_identity, random};
use crate::transport::network::ticks;

/// The most callers that have not yet proved themselves.
pub const STRANGERS: usize = 128;
/// The ticks that a caller has for its proof, and those that it has while others wait for its place.
const PATIENCE: u64 = 50;
const CROWDED_PATIENCE: u64 = 3;
/// How often a call is repeated that the listener hung up on, as it does when crowded.
const ATTEMPTS: u32 = 20;
/// The token of the listeners. The others count up from it.
const LISTENERS: u64 = 0;

/// A caller that has not proved itself.
struct Stranger {
    socket: Socket,
    transcript: Transcript,
    heard: Vec<u8>,
    since: u64,
}

/// A call of ours.
struct Call {
    claim: Claim,
    to: SocketAddr,
    secret: Secret,
    /// None between attempts.
    socket: Option<Socket>,
    /// Present once the claim is made.
    transcript: Option<Transcript>,
    heard: Vec<u8>,
    since: u64,
    attempts: u32,
}

/// What becomes of a caller that has proved itself.
pub enum Standing {
    Welcome,
    /// Its slot has a connection already.
    Connected,
    Lost,
}

/// A slot's new connection, or why there is none.
pub type Outcome = (Identity, usize, Result<Socket, String>);

pub struct Door {
    /// Readable when [`answer`](Self::answer) has work.
    pub bell: Arc<OwnedFd>,
    pub address: Address,
    pub secret: Secret,
    /// How many strangers were sent away.
    pub refused: u64,
    /// Whether callers are told that this end's messages go over RDMA.
    pub rdma: bool,
    listeners: Vec<Socket>,
    strangers: BTreeMap<u64, Stranger>,
    calls: BTreeMap<u64, Call>,
    tokens: u64,
    now: u64,
    pub tuning: Tuning,
    outcomes: Vec<Outcome>,
}

impl Door {
    pub fn open(rails: &[SocketAddr], secret: Secret, tuning: Tuning) -> io::Result<Self> {
        let bell = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let (mut listeners, mut sockets) = (Vec::new(), Vec::new());
        for &rail in rails {
            let listener = tuning.socket(rail)?;
            listener.set_reuse_address(rail.port() != 0)?;
            listener.bind(&rail.into())?;
            listener.listen(i32::MAX)?;
            // By edge, because callers are left waiting while there is no room for them.
            epoll::add(&bell, &listener, EventData::new_u64(LISTENERS), EventFlags::IN | EventFlags::ET)?;
            sockets.extend(listener.local_addr()?.as_socket());
            listeners.push(listener);
        }
        Ok(Self {
            bell: Arc::new(bell),
            address: Address::new((random::<u64>() | 1 << 63) & !(SLOTS as u64 - 1), &sockets),
            secret,
            refused: 0,
            rdma: false,
            listeners,
            strangers: BTreeMap::new(),
            calls: BTreeMap::new(),
            tokens: LISTENERS,
            now: 0,
            tuning,
            outcomes: Vec::new(),
        })
    }

    /// Stops listening, and rings the bell for good.
    pub fn close(&mut self) {
        for listener in &self.listeners {
            let _ = listener.shutdown(std::net::Shutdown::Both);
            let _ = epoll::modify(&self.bell, listener, EventData::new_u64(LISTENERS), EventFlags::IN);
        }
    }

    /// Calls `peer` on each rail that both have, for each slot that `wanted` allows.
    pub fn call(&mut self, peer: &Address, wanted: impl Fn(usize) -> bool) {
        let secret = if peer.secret == Secret::default() { self.secret } else { peer.secret };
        let rails = self.listeners.len();
        let slots = |round: usize| (round * RAILS..).zip(peer.sockets().take(rails));
        for (slot, to) in (0..self.tuning.connections).flat_map(slots).filter(|(slot, _)| wanted(*slot)) {
            let claim = Claim {
                caller: self.address.identity,
                listener: peer.identity,
                slot: slot as u64,
                nonce: [0; 16],
            };
            let call = Call {
                claim,
                to,
                secret,
                socket: None,
                transcript: None,
                heard: Vec::new(),
                since: 0,
                attempts: 0,
            };
            self.tokens += 1;
            self.attempt(self.tokens, call);
        }
    }

    pub fn is_calling(&self, peer: Identity) -> bool {
        self.calls.values().any(|call| call.claim.listener == peer)
            || self.outcomes.iter().any(|it| it.0 == peer)
    }

    pub fn hang_up(&mut self, peer: Identity) {
        self.calls.retain(|_, call| call.claim.listener != peer);
    }

    pub fn next_outcome(&mut self) -> Option<Outcome> {
        // Connections come before failures, so that a peer is not given up while one of them is waiting.
        let connection = self.outcomes.iter().position(|outcome| outcome.2.is_ok());
        connection.map(|index| self.outcomes.swap_remove(index)).or_else(|| self.outcomes.pop())
    }

    fn attempt(&mut self, token: u64, call: Call) {
        let connect = || {
            let socket = self.tuning.socket(call.to)?;
            self.tuning.apply(&socket)?;
            match socket.connect(&call.to.into()) {
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
                _ => epoll::add(&self.bell, &socket, EventData::new_u64(token), EventFlags::IN)?,
            }
            Ok(socket)
        };
        match connect() {
            Ok(socket) => {
                let call = Call {
                    socket: Some(socket),
                    transcript: None,
                    heard: Vec::new(),
                    since: self.now,
                    ..call
                };
                self.calls.insert(token, call);
            }
            Err(error) => self.give_up(&call, &error),
        }
    }

    fn give_up(&mut self, call: &Call, why: &dyn std::fmt::Display) {
        let why = format!("cannot be reached at {}: {why}", call.to);
        self.outcomes.push((call.claim.listener, call.claim.slot as usize, Err(why)));
    }

    fn pass(&mut self, peer: Identity, slot: u64, socket: Socket) {
        let _ = epoll::delete(&self.bell, &socket);
        self.outcomes.push((peer, slot as usize, Ok(socket)));
    }

    /// Takes every handshake as far as it goes.
    pub fn answer(&mut self, standing: impl Fn(Identity, usize) -> Standing) {
        for (token, _) in ready(&self.bell) {
            if let Some(call) = self.calls.remove(&token) {
                self.continue_call(token, call);
            } else if let Some(mut stranger) = self.strangers.remove(&token) {
                match self.examine(&mut stranger, &standing) {
                    Ok(Some(claim)) => self.pass(claim.caller, claim.slot, stranger.socket),
                    Ok(None) => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        drop(self.strangers.insert(token, stranger))
                    }
                    Err(error) => self.refused += u64::from(error.kind() == ErrorKind::PermissionDenied),
                }
            }
        }
        self.accept();
    }

    fn accept(&mut self) {
        for index in 0..self.listeners.len() {
            for _ in 0..STRANGERS {
                let full = self.strangers.len() == STRANGERS;
                if full
                    && self
                        .strangers
                        .values()
                        .next()
                        .is_some_and(|oldest| self.now < oldest.since + CROWDED_PATIENCE)
                {
                    return;
                }
                let Ok((socket, _)) = self.listeners[index].accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
                else {
                    break;
                };
                if full {
                    self.strangers.pop_first();
                    self.refused += 1;
                }
                self.tokens += 1;
                let challenge = Challenge::fresh(self.address.identity, self.rdma);
                if handshake::send(&socket, bytemuck::bytes_of(&challenge)).is_ok()
                    && epoll::add(&self.bell, &socket, EventData::new_u64(self.tokens), EventFlags::IN)
                        .is_ok()
                {
                    let transcript = Transcript::new(&self.secret, &challenge);
                    self.strangers.insert(
                        self.tokens,
                        Stranger { socket, transcript, heard: Vec::new(), since: self.now },
                    );
                }
            }
        }
    }

    /// Hears a stranger out, and gives its claim if it is admitted.
    fn examine(
        &mut self,
        stranger: &mut Stranger,
        standing: impl Fn(Identity, usize) -> Standing,
    ) -> io::Result<Option<Claim>> {
        let heard =
            handshake::hear(&stranger.socket, &mut stranger.heard, size_of::<Claim>() + size_of::<Proof>())?;
        let (me, slots) = (self.address.identity, SLOTS as u64);
        let sound = |claim: &Claim| claim.listener == me && claim.slot < slots && is_identity(claim.caller);
        let claim = stranger.transcript.check(&heard).filter(sound).ok_or(ErrorKind::PermissionDenied)?;

        // Of two calls that cross, the one from the lower identity is kept.
        let crosses = |call: &Call| (call.claim.listener, call.claim.slot) == (claim.caller, claim.slot);
        let through = |it: &Outcome| (it.0, it.1 as u64, it.2.is_ok()) == (claim.caller, claim.slot, true);
        let verdict = match standing(claim.caller, claim.slot as usize) {
            Standing::Lost => DISOWNED,
            Standing::Connected => CROSSED,
            _ if self.outcomes.iter().any(through)
                || me < claim.caller && self.calls.values().any(crosses) =>
            {
                CROSSED
            }
            Standing::Welcome => ADMITTED,
        };
        self.tuning.apply(&stranger.socket)?;
        stranger.transcript.say(&stranger.socket, &verdict)?;
        if verdict == ADMITTED {
            self.calls.retain(|_, call| !crosses(call));
        }
        Ok((verdict == ADMITTED).then_some(claim))
    }

    fn continue_call(&mut self, token: u64, mut call: Call) {
        let Some(socket) = call.socket.take() else { return drop(self.calls.insert(token, call)) };
        match call.converse(&socket) {
            Ok(ADMITTED) => return self.pass(call.claim.listener, call.claim.slot, socket),
            Ok(CROSSED) => {}
            Ok(_) => return self.give_up(&call, &"it has given this process up"),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => call.socket = Some(socket),
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                    call.attempts += 1;
                    if call.attempts == ATTEMPTS {
                        return self.give_up(&call, &"it does not accept this job's secret");
                    }
                }
                _ => return self.give_up(&call, &error),
            },
        }
        self.calls.insert(token, call);
    }

    /// Lets a tick pass. A listener whose host has answered is waited for, as its process may be stopped.
    pub fn tick(&mut self) {
        self.now += 1;
        let (now, before) = (self.now, self.strangers.len());
        self.strangers.retain(|_, stranger| now < stranger.since + PATIENCE);
        self.refused += (before - self.strangers.len()) as u64;
        for (token, call) in std::mem::take(&mut self.calls) {
            match &call.socket {
                None => self.attempt(token, call),
                Some(socket)
                    if now >= call.since + ticks(self.tuning.timeout) && socket.peer_addr().is_err() =>
                {
                    self.give_up(&call, &"its host does not answer");
                }
                Some(_) => drop(self.calls.insert(token, call)),
            }
        }
    }
}

impl Call {
    /// Goes on with the handshake, up to the listener's verdict.
    fn converse(&mut self, socket: &Socket) -> io::Result<u8> {
        let impostor = || io::Error::other("what listens there is not of this job");
        let transcript = match &mut self.transcript {
            Some(transcript) => transcript,
            unstarted => {
                let heard = handshake::hear(socket, &mut self.heard, size_of::<Challenge>())?;
                let challenge = Some(bytemuck::pod_read_unaligned(&heard)).filter(Challenge::is_ours);
                let transcript =
                    unstarted.insert(Transcript::new(&self.secret, &challenge.ok_or_else(impostor)?));
                transcript.say(socket, &Claim { nonce: random(), ..self.claim })?;
                transcript
            }
        };
        transcript
            .check(&handshake::hear(socket, &mut self.heard, 1 + size_of::<Proof>())?)
            .ok_or_else(impostor)
    }
}
