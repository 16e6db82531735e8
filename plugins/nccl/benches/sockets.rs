//! The plugin over TCP against a bare loop on a non-blocking socket, between two processes on the loopback
//! interface. The two take short turns, each first in every other round, so that noise hits both. The times are medians,
//! and a ratio is the median of the rounds' own ratios.

#![allow(dead_code, reason = "the tests use the rest of their host")]

#[path = "../tests/contract/host.rs"]
mod host;

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Instant;

use host::Plugin;

/// How many pairs of connections are timed. Congestion control settles at another rate on each, for good.
const CONNECTIONS: usize = 25;
const ROUNDS: usize = 4;
const SMALL: usize = 8;
const TRIPS: usize = 250;
const LARGE: usize = 512 << 10;
const MESSAGES: usize = 64;
/// NCCL keeps this many steps under way, each in a buffer of its own.
const STEPS: usize = 8;

/// Moves `count` messages of `len` bytes, through the steps of `buffer` in turn.
trait Way {
    fn stream(&mut self, sends: bool, buffer: &mut [u8], len: usize, count: usize);
}

impl Way for TcpStream {
    fn stream(&mut self, sends: bool, buffer: &mut [u8], len: usize, count: usize) {
        for index in 0..count {
            let mut rest = &mut buffer[index % STEPS * len..][..len];
            while !rest.is_empty() {
                match if sends { self.write(rest) } else { self.read(rest) } {
                    Ok(0) => panic!("the peer has ended"),
                    Ok(moved) => rest = &mut rest[moved..],
                    Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
                }
            }
        }
    }
}

/// The plugin, with a receiving comm and a sending one, each with its registration.
struct Comms<'a>(&'a Plugin, [(usize, usize); 2]);

impl Way for Comms<'_> {
    fn stream(&mut self, sends: bool, buffer: &mut [u8], len: usize, count: usize) {
        let (plugin, (comm, region), mut requests) = (self.0, self.1[usize::from(sends)], [0; STEPS]);
        let mut started = 0;
        for index in 0..count {
            while started < count.min(index + STEPS) {
                let step = (buffer.as_mut_ptr() as usize + started % STEPS * len, len, 0);
                let request = if sends {
                    plugin.send(comm, step, region)
                } else {
                    plugin.receive(comm, &[step], region)
                };
                requests[started % STEPS] = request.unwrap().unwrap();
                started += 1;
            }
            while !plugin.test(requests[index % STEPS], None).unwrap() {}
        }
    }
}

/// Microseconds for a small message one way.
fn latency(way: &mut dyn Way, leads: bool, buffer: &mut [u8]) -> f64 {
    let mut trips =
        |count: usize| (0..2 * count).for_each(|turn| way.stream(leads == (turn % 2 == 0), buffer, SMALL, 1));
    trips(TRIPS / 10);
    let start = Instant::now();
    trips(TRIPS);
    start.elapsed().as_secs_f64() * 1e6 / (2 * TRIPS) as f64
}

/// Gigabytes a second for large messages.
fn rate(way: &mut dyn Way, leads: bool, buffer: &mut [u8]) -> f64 {
    let start = Instant::now();
    way.stream(leads, buffer, LARGE, MESSAGES);
    way.stream(!leads, buffer, SMALL, 1);
    (LARGE * MESSAGES) as f64 / start.elapsed().as_secs_f64() / 1e9
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The rounds of each figure on one new pair of connections: the bare loop's value, and the plugin's.
fn rounds(plugin: &Plugin, mut socket: TcpStream, leads: bool, buffer: &mut [u8]) -> [[[f64; 2]; ROUNDS]; 2] {
    let (listener, mut handle) = plugin.listen(0).unwrap();
    socket.write_all(&handle).and_then(|()| socket.read_exact(&mut handle)).unwrap();
    let mut comms = [None; 2];
    while comms.contains(&None) {
        comms[0] = comms[0].or_else(|| plugin.accept(listener).unwrap());
        comms[1] = comms[1].or_else(|| plugin.connect(0, &mut handle).unwrap());
    }
    plugin.close_listen(listener);
    let comms = comms.map(|comm| (comm.unwrap(), plugin.register(comm.unwrap(), buffer, 1).unwrap()));
    socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true)).unwrap();

    let ways: [&mut dyn Way; 2] = [&mut socket, &mut Comms(plugin, comms)];
    let figures = [latency, rate].map(|measure| {
        let mut round = |index: usize| {
            let mut values = [0.0; 2];
            [index % 2, 1 - index % 2]
                .into_iter()
                .for_each(|way| values[way] = measure(ways[way], leads, buffer));
            values
        };
        // This one warms up.
        round(0);
        std::array::from_fn(round)
    });
    for (sends, (comm, region)) in [false, true].into_iter().zip(comms) {
        plugin.deregister(comm, region);
        plugin.close(comm, sends);
    }
    figures
}

fn run(connect: impl Fn() -> TcpStream, leads: bool) {
    let (plugin, mut buffer) = (Plugin::started(12), vec![1; STEPS * LARGE]);
    let all: Vec<_> = (0..CONNECTIONS).map(|_| rounds(&plugin, connect(), leads, &mut buffer)).collect();
    for (figure, name) in ["8 B, µs one way", "512 KiB, GB/s"].into_iter().enumerate().filter(|_| leads) {
        let rounds = || all.iter().flat_map(|figures| figures[figure]);
        let [bare, ours] = [0, 1].map(|way| median(rounds().map(|round| round[way])));
        let ratio = median(rounds().map(|[bare, ours]| ours / bare));
        println!("{name:16} bare {bare:6.2}   plugin {ours:6.2}   ratio {ratio:.2}");
    }
}

fn main() {
    let mut again = Command::new(std::env::current_exe().unwrap());
    match std::env::var("SOCKETS_ROLE").as_deref() {
        Err(_) => {
            let variables =
                [("SOCKETS_ROLE", "lead"), ("NCCL_IB_DISABLE", "1"), ("NCCL_SOCKET_IFNAME", "=lo")];
            assert!(again.envs(variables).status().unwrap().success());
        }
        Ok("lead") => {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut peer =
                again.env("SOCKETS_ROLE", listener.local_addr().unwrap().to_string()).spawn().unwrap();
            run(|| listener.accept().unwrap().0, true);
            assert!(peer.wait().unwrap().success());
        }
        Ok(address) => run(|| TcpStream::connect(address).unwrap(), false),
    }
}
