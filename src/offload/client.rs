//! A process's connections to aggregation nodes.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, ToSocketAddrs};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use tiercoll_algorithms::{Error, Result, Signature, Span};
use tiercoll_sharp::lobby::{self, Contact, Reply, Request, Usage};

use super::Key;
use super::tether::explain;
use crate::Settings;
use crate::text::printable;
use crate::transport::{Address, Failure, Interface, LOBBY, Network, Ticket, Transport, discover};

/// How long a node may take to say who it is, and to answer a request.
const GREETING: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10);
/// The room for a reply, and for one with the usage of some 30,000 jobs.
const REPLY: usize = 64;
const USAGE: usize = 4 << 20;

/// Finds the node at `name`, and the transport that it uses. It blocks.
pub fn find(name: &str) -> io::Result<(Address, Transport)> {
    let mut found = Err(io::ErrorKind::NotFound.into());
    for socket in name.to_socket_addrs()? {
        found = found.or_else(|_| discover(socket, GREETING));
    }
    found
}

/// A network that listens at `interface` for holders of `key`.
pub fn open(settings: &Settings, transport: Transport, interface: Interface, key: Key) -> Result<Network> {
    let settings = Settings { tcp_interfaces: vec![interface], ..settings.clone() };
    let open = if transport == Transport::Verbs { Network::verbs } else { Network::tcp };
    let network = open(&settings, key.0).map_err(|refusal| Error::Failed(refusal.to_string()))?;
    network.open(LOBBY, Vec::new());
    Ok(network)
}

/// How others are told of `address`.
pub fn contact(address: &Address) -> Contact {
    Contact { identity: address.identity(), socket: address.sockets().next() }
}

/// Gives up on `task` after `time`.
pub async fn within<T>(time: Duration, task: impl Future<Output = Result<T>>) -> Result<T> {
    let (mut task, start) = (pin!(task), Instant::now());
    poll_fn(|context| match task.as_mut().poll(context) {
        Poll::Pending if start.elapsed() > time => {
            Poll::Ready(Err(Error::Failed(format!("no answer in {time:?}"))))
        }
        outcome => outcome,
    })
    .await
}

/// Transfers that nobody waits for any more, with their memory, and the tag to close after them.
struct Leftover {
    tickets: Vec<Ticket>,
    _memory: Vec<u8>,
    tag: Option<u64>,
}

/// One process's end of the nodes' network.
pub struct Client {
    pub network: Network,
    /// Its lock also keeps requests in the order of their replies.
    leftovers: Mutex<Vec<Leftover>>,
}

impl Client {
    /// Nodes never call a host, so it listens on loopback only.
    pub fn new(settings: &Settings, transport: Transport, key: Key) -> Result<Arc<Self>> {
        let network = open(settings, transport, Interface::Socket((Ipv4Addr::LOCALHOST, 0).into()), key)?;
        Ok(Arc::new(Self { network, leftovers: Mutex::default() }))
    }

    /// Makes a request of `node`.
    pub async fn ask(&self, node: &Address, request: &Request) -> Result<Reply> {
        let mut memory = lobby::encode(request);
        let len = memory.len();
        memory.resize(len + if *request == Request::Usage { USAGE } else { REPLY }, 0);
        let all = Span::new(memory.as_mut_ptr() as usize, memory.len());
        // The transfers use the memory even if this future is dropped, so it is freed only by `sweep`.
        let memory = std::mem::ManuallyDrop::new(memory);

        let mut tickets = Vec::new();
        let answered = within(PATIENCE, async {
            let exchange = async {
                {
                    let _order = self.leftovers.lock().unwrap();
                    // SAFETY: the memory is kept until both transfers have ended.
                    unsafe {
                        tickets.push(self.network.receive(node, LOBBY, all.part(len, usize::MAX))?);
                        tickets.push(self.network.send(
                            node,
                            LOBBY,
                            Signature::default(),
                            all.part(0, len),
                        )?);
                    }
                }
                let (answer, question) = (tickets[0], tickets[1]);
                poll_fn(|_| self.network.test(question)).await?;
                Ok::<_, Failure>(poll_fn(|_| self.network.test(answer)).await?.len)
            };
            exchange.await.map_err(|failure| explain(failure, &[*node]))
        })
        .await;
        let reply = answered.map(|answer| lobby::reply(memory[len..].get(..answer).unwrap_or_default()));
        self.sweep(Leftover { tickets, _memory: std::mem::ManuallyDrop::into_inner(memory), tag: None });
        reply
    }

    /// Tells `leaves` that this host leaves the group of `tag`, and waits for nobody.
    pub fn leave(&self, tag: u64, leaves: &[Address]) {
        // SAFETY: the messages are empty.
        let send = |leaf| unsafe { self.network.send(leaf, tag, Signature::default(), Span::EMPTY) }.ok();
        self.sweep(Leftover {
            tickets: leaves.iter().filter_map(send).collect(),
            _memory: Vec::new(),
            tag: Some(tag),
        });
    }

    /// Adds a leftover, and forgets those whose transfers have ended.
    fn sweep(&self, leftover: Leftover) {
        let mut leftovers = self.leftovers.lock().unwrap();
        leftovers.push(leftover);
        leftovers.retain_mut(|leftover| {
            leftover.tickets.retain(|&ticket| self.network.collect(ticket).is_pending());
            if let (true, Some(tag)) = (leftover.tickets.is_empty(), leftover.tag) {
                self.network.close(tag);
            }
            !leftover.tickets.is_empty()
        });
    }
}

/// Asks the node at `name` for its statistics.
pub fn usage(settings: &Settings, name: &str) -> Result<Usage> {
    let key = Key::read(settings).map_err(Error::Failed)?;
    let unreachable = |error| format!("cannot reach an aggregation node at {}: {error}", printable(name));
    let (node, transport) = find(name).map_err(unreachable).map_err(Error::Failed)?;
    let client = Client::new(settings, transport, key)?;
    let mut reply = pin!(client.ask(&node, &Request::Usage));
    loop {
        if let Poll::Ready(reply) = reply.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
            return reply?.ok().flatten().ok_or(Error::Failed("the node is of another version".into()));
        }
        client.network.pause(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::tests::{eventually, settings};

    #[test]
    fn a_reply_that_is_longer_than_its_room_is_a_refusal() {
        let [client, node] =
            [0, 1].map(|_| Client::new(&settings(""), Transport::Tcp, Key([7; 16])).unwrap());
        let (address, mut reply) = (node.network.address(), lobby::encode(&Reply::Ok(None)));
        for (len, outcome) in [
            (REPLY, Ok(None)),
            (REPLY + 1, Err(tiercoll_sharp::Refusal::Request)),
            (8 << 20, Err(tiercoll_sharp::Refusal::Request)),
        ] {
            reply.resize(len, b' ');
            let from = Span::new(reply.as_ptr() as usize, len);
            // SAFETY: the reply is kept until its transfer has ended.
            let sent =
                unsafe { node.network.send(&client.network.address(), LOBBY, Signature::default(), from) }
                    .unwrap();
            let mut asked = pin!(client.ask(&address, &Request::Hello(lobby::VERSION)));
            let heard = eventually(|| {
                node.network.progress();
                let Poll::Ready(heard) = asked.as_mut().poll(&mut task::Context::from_waker(Waker::noop()))
                else {
                    return None;
                };
                Some(heard)
            });
            assert_eq!(heard, Ok(outcome));
            eventually(|| node.network.test(sent).is_ready().then_some(()));
        }
    }
}
