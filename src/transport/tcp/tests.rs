//! Callers that are late, many, wrong or strange, against listeners that the tests open on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use socket2::SockRef;
use tiercoll_algorithms::Span;

use super::door::STRANGERS;
use super::handshake::{ADMITTED, Challenge, Claim, Transcript};
use super::*;
use crate::testing::allocations;
use crate::transport::Failure;
use crate::transport::frame::{CARDS, CHUNK, EAGER, KINDS, Kind, NOTE};
use crate::transport::matching::FIRST_NUMBER;
use crate::transport::parser::Parser;
use crate::transport::tests::{End, eventually, pattern};

fn connect(end: &End) -> TcpStream {
    let stream = TcpStream::connect(end.0.address().sockets().next().unwrap()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// Goes through the handshake by hand, and gives the connection if it is admitted.
fn call(end: &End, caller: Identity, secret: &Secret) -> Option<TcpStream> {
    let (mut stream, mut challenge, mut verdict) = (connect(end), [0; size_of::<Challenge>()], [0; 33]);
    stream.read_exact(&mut challenge).unwrap();
    let mut transcript = Transcript::new(secret, &bytemuck::pod_read_unaligned(&challenge));
    let claim = Claim { caller, listener: end.0.address().identity, slot: 0, nonce: [1; 16] };
    transcript.say(&SockRef::from(&stream), &claim).unwrap();
    stream.read_exact(&mut verdict).ok()?;
    (transcript.check(&verdict) == Some(ADMITTED)).then_some(stream)
}

fn is_hung_up(mut stream: &TcpStream) -> bool {
    stream
        .read_to_end(&mut Vec::new())
        .map_or_else(|error| error.kind() == io::ErrorKind::ConnectionReset, |_| true)
}

#[test]
fn calls_that_cross_leave_one_connection_a_rail() {
    for _ in 0..10 {
        let (one, other) = (End::new("tcp_interfaces=lo,lo"), End::new("tcp_interfaces=lo,lo"));
        one.pass(&other, 1, 8);
        other.pass(&one, 1, 200_000);
        eventually(|| [&one, &other].iter().all(|end| end.0.counters().connections == 2).then_some(()));
    }
}

#[test]
fn many_connections_share_each_rail_even_if_one_end_asks_for_fewer() {
    let (one, other) =
        (End::new("tcp_interfaces=lo,lo connections=9"), End::new("tcp_interfaces=lo,lo,lo connections=2"));
    other.pass(&one, 1, 8);
    eventually(|| [&one, &other].iter().all(|end| end.0.counters().connections == 18).then_some(()));
    for (from, to) in [(&one, &other), (&other, &one)] {
        from.pass(to, 1, 1 << 20);
        let counters = from.0.counters();
        assert!(
            counters.width == 18 && counters.rails[1] > 400_000 && counters.rails[2] == 0,
            "{counters:?}"
        );
    }
}

#[test]
fn short_messages_stay_whole_and_in_order_when_their_socket_fills() {
    let words = "tcp_send_buffer=4k tcp_receive_buffer=4k";
    let (one, other) = (End::new(words), End::new(words));
    one.pass(&other, 1, 8);
    let messages: Vec<_> = (0..400).map(|serial| pattern(1 + serial * 7 % 600, serial as u64)).collect();
    let sends: Vec<_> = messages.iter().map(|message| one.send(&other, 1, message)).collect();
    for (message, send) in messages.iter().zip(sends) {
        let mut room = [0; 600];
        let receive = other.receive(&one.0.invitation(), 1, &mut room);
        assert_eq!(
            (other.finish(receive, &one), one.finish(send, &other)),
            (Ok(message.len()), Ok(message.len()))
        );
        assert!(room.starts_with(message));
    }
}

#[test]
fn a_pause_ends_for_a_message_from_a_peer_that_was_waited_for() {
    let (one, other, mut room) = (End::new(""), End::new(""), [0]);
    other.pass(&one, 1, 8);
    let receive = one.receive(&other.0.invitation(), 1, &mut room);
    assert!(one.0.test(receive).is_pending());
    // The attendant takes the message if a tick comes first, so the wait has an end of its own.
    let woken = (0..5).any(|_| {
        let (start, _) = (std::time::Instant::now(), one.0.test(receive));
        other.send(&one, 2, &[]);
        one.0.pause(Duration::from_secs(2));
        start.elapsed() < Duration::from_secs(2)
    });
    other.send(&one, 1, &[7]);
    assert_eq!((woken, one.finish(receive, &other), room), (true, Ok(1), [7]));
}

#[test]
fn an_oversized_frame_of_any_kind_is_refused_before_anything_is_allocated() {
    for kind in KINDS {
        let longest = match kind {
            Kind::Eager => EAGER,
            Kind::Data => CHUNK,
            Kind::Verbs => CARDS,
            _ => NOTE,
        };
        for (len, outcome) in [
            (longest, Ok(())),
            (longest + 1, Err("an oversized frame")),
            (u32::MAX as usize, Err("an oversized frame")),
        ] {
            let (mut matching, mut frame, before) =
                (Matching::new(EAGER), Frame::new(kind, 1, 0, len), allocations());
            frame.len = len as u32;
            let mut sink = Sink { peer: 4, matching: &mut matching, mail: None };
            assert_eq!(Parser::default().digest(bytemuck::bytes_of(&frame), &mut sink), outcome, "{kind:?}");
            assert_eq!(allocations(), before);
        }
    }
}

#[test]
fn an_announcement_of_any_length_takes_no_memory_for_its_message() {
    let mut matching = Matching::new(EAGER);
    matching.open(1, Vec::new());
    matching.arrive(4, &Frame::new(Kind::Announce, 1, FIRST_NUMBER, usize::MAX), &[]).unwrap();
    assert_eq!((matching.probe(1), matching.counters.held), (Ok(Some((4, usize::MAX))), 0));
}

#[test]
fn an_abort_that_overtakes_the_offer_that_opens_its_tag_still_fails_the_tag() {
    let mut matching = Matching::new(0);
    matching.closed = Some(Default::default());
    matching.arrive(4, &Frame::new(Kind::Abort, 1, 0, 0), b"enough").unwrap();
    matching.arrive(4, &Frame::new(Kind::Grant, 1, FIRST_NUMBER, 8), &[]).unwrap();
    matching.open(1, Vec::new());
    assert_eq!(
        matching.send(4, 1, Default::default(), Span::EMPTY),
        Err(Failure::Abandoned("enough".into()))
    );
}

#[test]
fn strangers_are_dropped_and_the_job_goes_on() {
    let (one, other) = (End::new(""), End::new(""));
    assert!(call(&one, SLOTS as u64, &[7; 16]).is_none());
    let mut babbler = connect(&one);
    babbler.write_all(&pattern(1000, 1)).unwrap();
    assert!(is_hung_up(&babbler));
    assert_eq!(one.0.counters().refused, 2);

    // More silent ones than it has room for do not keep a member out, and none is kept for long.
    let silent: Vec<_> = (0..STRANGERS + 20).map(|_| connect(&one)).collect();
    let send = other.send(&one, 1, &[]);
    assert_eq!(other.finish(send, &one), Ok(0));
    assert!(silent.iter().all(is_hung_up));
    assert_eq!(one.0.counters().refused as usize, STRANGERS + 22);
    one.pass(&other, 1, 100_000);
}

#[test]
fn a_host_that_falls_silent_is_given_up_whether_or_not_data_is_on_its_way() {
    let (one, other) = (End::new("peer_timeout=1s"), End::new(""));
    let waits = [(SLOTS as u64, false), (2 * SLOTS as u64, true)].map(|(caller, is_sent_to)| {
        let (stream, peer) =
            (call(&one, caller, &one.0.invitation().secret).unwrap(), Address::new(caller, &[]));
        // A filter that keeps no byte of any packet, so that not even the kernel answers.
        let deaf = socket2::SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
        SockRef::from(&stream).attach_filter(&[deaf]).unwrap();
        if is_sent_to {
            // SAFETY: there are no bytes.
            unsafe { one.0.send(&peer, 1, Default::default(), Span::EMPTY) }.unwrap();
        }
        (stream, one.receive(&peer, 1, &mut []))
    });
    for ((_stream, receive), cause) in waits.into_iter().zip(["no longer answers", "has not answered"]) {
        let error = one.finish(receive, &other).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_caller_with_the_wrong_secret_is_told_so() {
    let (one, other) = (End::new(""), End::new(""));
    let receive = one.receive(&other.0.address(), 1, &mut []);
    let error = one.finish(receive, &other).unwrap_err().to_string();
    assert!(error.contains("does not accept this job's secret"), "{error}");
}

#[test]
fn a_malformed_frame_costs_its_sender_the_connection_and_nobody_else_anything() {
    let (one, other) = (End::new(""), End::new(""));
    let with = |kind, total, len: u32, offset| {
        let mut frame = Frame::new(kind, 1, FIRST_NUMBER, total);
        (frame.len, frame.offset) = (len, offset);
        [bytemuck::bytes_of(&frame), &vec![0; len.min(100) as usize]].concat()
    };
    let frames = [
        (vec![255; Frame::SIZE], "no known kind"),
        (with(Kind::Eager, u32::MAX as usize, u32::MAX, 0), "oversized"),
        (with(Kind::Eager, 8, 8, 8), "lengths disagree"),
        (with(Kind::Abort, 0, 1 << 20, 0), "oversized"),
        (with(Kind::Data, 16, 8, u64::MAX), "outside its receive"),
        (with(Kind::Data, 100, 17, 0), "outside its receive"),
        (with(Kind::Announce, 8, 3, 0), "window"),
        (with(Kind::Credit, 1, 0, 0), "credit"),
        (with(Kind::Verbs, 0, 0, 0), "RDMA"),
    ];
    let mut room = [3; 16];
    let mut receives = Vec::new();
    for (index, (bytes, _)) in frames.iter().enumerate() {
        let caller = SLOTS as u64 * (index as u64 + 1);
        let mut stream = call(&one, caller, &one.0.invitation().secret).unwrap();
        receives.push(one.receive(&Address::new(caller, &[]), 1, &mut room));
        stream.write_all(bytes).unwrap();
        assert!(is_hung_up(&stream));
    }
    for (receive, (_, cause)) in receives.into_iter().zip(frames) {
        assert!(
            matches!(one.finish(receive, &other), Err(Failure::Lost { why, .. }) if why.contains(cause)),
            "{cause}"
        );
    }
    assert_eq!((room, one.0.counters().malformed), ([3; 16], 9));
    one.pass(&other, 1, 100_000);
}

#[test]
fn no_frames_in_any_pieces_write_outside_a_receive() {
    use Kind::*;
    let mut random = fastrand::Rng::with_seed(4);
    let mut filled = 0;
    for _ in 0..2000 {
        let (mut matching, mut parser, mut memory) = (Matching::new(EAGER), Parser::default(), [0u8; 96]);
        matching.open(1, Vec::new());
        matching.receive(4, 1, Span::new(memory[32..].as_mut_ptr() as usize, 32)).unwrap();
        let mut bytes = Vec::new();
        for _ in 0..4 {
            let kind =
                random.choice([Eager, Eager, Announce, Grant, Data, Data, Written, Taken, Abort]).unwrap();
            let mut size = || random.choice([0, 0, 24, 32, 33, u64::MAX]).unwrap();
            let mut frame = Frame::new(kind, 1, FIRST_NUMBER + size() as u32 % 2, size() as usize);
            (frame.len, frame.offset) = (size() as u32 % 64, size());
            bytes.extend([bytemuck::bytes_of(&frame), &vec![1; frame.len as usize]].concat());
        }
        let mut sink = Sink { peer: 4, matching: &mut matching, mail: None };
        let _ = bytes.chunks(random.usize(1..100)).try_for_each(|piece| parser.digest(piece, &mut sink));
        assert!(memory[..32] == [0; 32] && memory[64..] == [0; 32]);
        filled += usize::from(memory[32] == 1);
    }
    assert!(filled > 20, "{filled}");
}
