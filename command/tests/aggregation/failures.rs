//! Nodes that die or are stopped, jobs that die, and input that a node must refuse.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tiercoll::Collective::*;
use tiercoll::offload::Key;
use tiercoll::transport::{Address, Failure, LOBBY, Network, discover};
use tiercoll::*;
use tiercoll_sharp::lobby::{self, Contact, Group, Reply, Request};
use tiercoll_sharp::{Header, Refusal, SMALL, Subject};

use crate::bed::*;
use crate::jobs::FORCED;

/// Sends `signal` to one node in the midst of checked calls, and gives each rank's error.
fn interrupt(cluster: &Cluster, victim: usize, signal: Signal, count: usize) -> Vec<String> {
    let signalled = Mutex::new(None);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            cluster.await_usage(victim, |usage| usage.ledger.total.vectors > 3);
            *signalled.lock().unwrap() = Some(Instant::now());
            cluster.nodes[victim].signal(signal);
        });
        job("aabc", &cluster.settings(&[FORCED, ("sharp_radix", "2")]), |process| {
            let team = process.team();
            let error =
                std::iter::repeat_with(|| check(&team, Allreduce, count, 0)).find_map(Result::err).unwrap();
            assert!(signalled.lock().unwrap().unwrap().elapsed() < Duration::from_secs(10));
            error.to_string()
        })
    })
}

#[test]
fn every_rank_names_a_node_that_is_killed() {
    // The only node, one of two parallel ones, a root, and a leaf that some hosts never talk to.
    for (nodes, victim, count) in [(1, 0, 1), (2, 1, 100_000), (3, 0, 100_000), (3, 2, 1)] {
        let cluster = Cluster::start(&vec![""; nodes]);
        for error in interrupt(&cluster, victim, Signal::KILL, count) {
            assert!(
                error.contains(&format!("aggregation node {} ", cluster.nodes[victim].address)),
                "{error}"
            );
        }
        for survivor in (0..nodes).filter(|&node| node != victim) {
            cluster.await_usage(survivor, |usage| usage.ledger.jobs.is_empty());
        }
    }
}

#[test]
fn sigterm_tells_the_jobs_prints_the_statistics_and_frees_the_port() {
    let listen = format!("--listen {}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let mut cluster = Cluster::start(&[&listen]);
    let errors = interrupt(&cluster, 0, Signal::TERM, 1000);
    let (node, mut statistics) = (&mut cluster.nodes[0], String::new());
    assert!(
        errors.iter().all(|error| error.contains(&format!("{} was stopped", node.address))),
        "{errors:?}"
    );
    node.output.read_to_string(&mut statistics).unwrap();
    assert!(node.child.wait().unwrap().success() && statistics.contains("1 opened"), "{statistics}");
    assert_eq!(Cluster::start(&[&listen]).list(), node.address);
}

#[test]
fn hosts_whose_calls_differ_are_told_so() {
    let cluster = Cluster::start(&[""]);
    for error in job("abc", &cluster.settings(&[FORCED]), |process| {
        let team = process.team();
        check(&team, Barrier, 0, 0).unwrap();
        check(&team, Allreduce, if team.rank() == 2 { 2000 } else { 1 }, 0).unwrap_err().to_string()
    }) {
        assert!(
            error.contains("calls differ: allreduce of 8 bytes with sum on u64, and allreduce of 16000"),
            "{error}"
        );
    }
}

#[test]
fn the_share_of_a_job_that_is_killed_is_freed() {
    // The job is this test again, in a process of its own.
    if let Ok(nodes) = std::env::var("DOOMED_NODES") {
        let key = std::env::var("DOOMED_KEY").unwrap();
        let settings = settings(&[FORCED, ("sharp", &nodes), ("sharp_key_file", &key), ("sharp_radix", "2")]);
        job("abc", &settings, |process| {
            let (idle, busy, start) = (process.team(), process.team(), Instant::now());
            check(&idle, Barrier, 0, 0).unwrap();
            while start.elapsed() < Duration::from_secs(60) && check(&busy, Allreduce, 100_000, 0).is_ok() {}
        });
        return;
    }
    let cluster = Cluster::start(&["--groups 2"; 3]);
    let mut doomed = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("DOOMED_NODES", cluster.list())
        .env("DOOMED_KEY", &cluster.key)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    cluster.await_usage(0, |usage| usage.ledger.total.groups == 2 && usage.ledger.total.bytes > 1 << 20);
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    for node in 0..3 {
        cluster.await_usage(node, |usage| usage.ledger.total.memory == 0 && usage.held == 0);
    }
}

/// A holder of the key that says what the test tells it to.
struct Speaker {
    network: Network,
    node: Address,
}

impl Speaker {
    fn new(cluster: &Cluster) -> Self {
        let settings = cluster.settings(&[]);
        let network = Network::tcp(&settings, Key::read(&settings).unwrap().0).unwrap();
        network.open(LOBBY, Vec::new());
        Self { network, node: discover(cluster.list().parse().unwrap(), Duration::from_secs(30)).unwrap().0 }
    }

    /// Sends `message` and gives the answer.
    fn say(&self, tag: u64, message: &[u8]) -> std::result::Result<Vec<u8>, Failure> {
        let (mut message, mut answer) = (message.to_vec(), vec![0; 2 * SMALL]);
        let finish = |ticket| loop {
            match self.network.test(ticket) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => self.network.pause(Duration::from_millis(1)),
            }
        };
        // SAFETY: each transfer has ended before its vector goes.
        let len = unsafe {
            finish(self.network.send(&self.node, tag, Signature::default(), span(&mut message))?)?;
            finish(self.network.receive(&self.node, tag, span(&mut answer))?)?.len
        };
        Ok(answer[..len].to_vec())
    }

    fn ask(&self, request: &Request) -> Reply {
        lobby::reply(&self.say(LOBBY, &lobby::encode(request)).unwrap())
    }

    /// Opens a group whose only host is this.
    fn open(&self, tag: u64) -> Reply {
        let own = Contact { identity: self.network.address().identity(), socket: None };
        self.network.open(tag, Vec::new());
        self.ask(&Request::Open(Group { job: 1, tag, own, children: vec![own], parent: None }))
    }
}

#[test]
fn bad_input_is_refused_and_harms_no_other_job() {
    let cluster = Cluster::start(&[""]);
    let abuse = || {
        for len in [1, 40, 1 << 16] {
            let _ = TcpStream::connect(cluster.list()).unwrap().write_all(&vec![0xff; len]);
        }
        let speaker = Speaker::new(&cluster);
        assert_eq!(speaker.open(1), Err(Refusal::Request), "it has not said hello");
        assert_eq!(lobby::reply(&speaker.say(LOBBY, b"{\"Open\":").unwrap()), Err(Refusal::Request));
        assert_eq!(speaker.ask(&Request::Hello(lobby::VERSION)), Ok(None));
        assert_eq!(speaker.open(LOBBY), Err(Refusal::Request));

        let subject = Subject { signature: Signature::default(), reduction: Some((Element::U32, Op::Sum)) };
        let header =
            |len, give| Header { subject, len, give, take: 0..len }.words().map(u64::to_ne_bytes).concat();
        let sound = [header(SMALL, 0..SMALL), vec![7; SMALL]].concat();
        for (tag, (message, cause)) in (10..).zip([
            (sound[..20].to_vec(), "truncated"),
            (sound[..100].to_vec(), "wrong length"),
            ([&sound[..], &[0; 200_000]].concat(), "wrong length"),
            (header(8, 0..1 << 30), "outside its vector"),
            (header(1 << 60, 0..1 << 60), "outside its vector"),
            (header(6, 0..6), "part of"),
        ]) {
            assert_eq!((speaker.open(tag), speaker.open(tag)), (Ok(None), Err(Refusal::Request)));
            assert_eq!(speaker.say(tag, &sound).unwrap(), [7; SMALL]);
            let error = speaker.say(tag, &message).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert!(speaker.say(LOBBY, &vec![b' '; lobby::LONGEST + 1]).is_err());

        let speaker = Speaker::new(&cluster);
        assert!(speaker.ask(&Request::Usage).is_ok());
        speaker.network.abandon(LOBBY, "a client gives up");
    };
    job("ab", &cluster.settings(&[FORCED]), |process| {
        let team = process.team();
        check(&team, Barrier, 0, 0).unwrap();
        let during = Sum::start(&team, vec![1; 1 << 20]);
        if team.rank() == 0 {
            abuse();
        }
        assert_eq!(during.wait(&process.context), 2);
        let calls = check_all(&process.team(), &[1, 9000]);
        assert_eq!(process.calls("tcp"), (calls + 2, 0));
    });
    let usage = cluster.await_usage(0, |usage| usage.ledger.jobs.is_empty() && usage.held == 0);
    assert_eq!((usage.failed, usage.malformed, usage.strangers), (6, 1, 1));
}

#[test]
fn the_command_shows_statistics_and_names_what_is_wrong() {
    let cluster = Cluster::start(&["--groups 7"]);
    let output = |command: &mut Command| {
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (status, taken) = (format!("--status {}", cluster.list()), format!("--listen {}", cluster.list()));
    for (command, succeeds, words) in [
        (&mut cluster.command(&status), true, "Quotas: 7 groups"),
        (&mut cluster.command(&format!("{status} --json")), true, "\"groups\": 7"),
        (&mut cluster.command("--help"), true, "[default: 127.0.0.1:7477]"),
        (&mut cluster.command(&taken), false, "in use"),
        (&mut cluster.command("--listen 7477"), false, "ADDRESS:PORT"),
        (cluster.command(&taken).env_remove("TIERCOLL_SHARP_KEY_FILE"), false, "KEY_FILE is not set"),
        (cluster.command(&taken).env("TIERCOLL_SHARP_KEY_FILE", "/dev/null"), false, "is empty"),
        (cluster.command(&taken).env("TIERCOLL_SHARP_KEY_FILE", "/dev/zero"), false, "longer than"),
    ] {
        let (succeeded, text) = output(command);
        assert!(succeeded == succeeds && text.contains(words), "{text}");
    }
}
