//! Forests, quotas, the choice of sizes, and the parsers under seeded fuzzing.

use fastrand::Rng;
use tiercoll_algorithms::Signature;
use tiercoll_kernels::{Element, Kernel, Op};
use tiercoll_sharp::lobby::{self, Contact, Group, Request};
use tiercoll_sharp::*;

#[test]
fn a_forest_gives_every_host_and_node_one_parent_in_each_tree() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..500 {
        let (nodes, hosts, radix) = (random.usize(1..80), random.usize(2..300), random.usize(..40));
        let forest = Forest::new(nodes, hosts, radix).unwrap();
        assert!(forest.nodes() <= nodes && nodes < 2 * forest.nodes());
        let (mut roots, mut served) = (0, 0);
        for node in 0..forest.nodes() {
            let Branch { parent, children, is_leaf, first_host } = forest.branch(node);
            roots += usize::from(parent.is_none());
            assert!(parent.is_none_or(|parent| forest.branch(parent).children.contains(&node)));
            assert!(!children.is_empty());
            if is_leaf {
                served += children.len();
                assert_eq!(first_host, children.start);
                assert!(children.into_iter().all(|host| forest.leaves(host).contains(&node)));
            } else {
                assert_eq!(first_host, forest.branch(children.start).first_host);
                assert!(children.into_iter().all(|child| forest.branch(child).parent == Some(node)));
            }
        }
        assert_eq!((roots, served), (forest.trees(), forest.trees() * hosts));
    }
    assert_eq!(Forest::new(2, MOST_CHILDREN + 1, 64), None);
}

#[test]
fn each_quota_refuses_in_turn_and_all_comes_back() {
    let place = Place { children: vec![0, 1, 2], parent: None };
    let ample = Quotas { groups: 99, operations: 999, job_memory: 1 << 40, memory: 1 << 40 };
    let tight = place.memory(8) + place.memory(3);
    for (quotas, second, refusal, is_shared) in [
        (Quotas { groups: 2, ..ample }, 8, Refusal::Groups, false),
        (Quotas { operations: 9, ..ample }, 1, Refusal::Operations, false),
        (Quotas { job_memory: tight, ..ample }, 3, Refusal::Memory, false),
        (Quotas { memory: tight, ..ample }, 3, Refusal::Memory, true),
    ] {
        let mut ledger = Ledger::new(quotas);
        let mut grants = vec![ledger.admit(1, &place).unwrap(), ledger.admit(1, &place).unwrap()];
        assert_eq!((grants[0].window, grants[1].window), (8, second));
        assert_eq!(ledger.admit(1, &place), Err(refusal));
        grants.extend(ledger.admit(2, &place));
        assert_eq!(grants.len() == 2, is_shared);
        grants.into_iter().for_each(|grant| ledger.release(grant));
        assert_eq!((ledger.jobs.len(), ledger.total), (0, Share::default()));
        assert!(ledger.admit(1, &place).is_ok());
    }
}

#[test]
fn only_sizes_that_the_trees_win_are_chosen() {
    let times =
        |small: u64, per_byte: u64| Times { small, large: small + per_byte * Measurement::LARGE as u64 };
    let winning = |trees, hosts| Measurement { hosts: 8, trees, own: times(100_000, 70) }.winning(hosts);
    assert_eq!(winning(times(50_000, 40), 8), Some(0..=usize::MAX));
    assert_eq!(winning(times(50_000, 263), 8), Some(0..=200));
    assert_eq!(winning(times(320_000, 40), 8), Some(10_000..=usize::MAX));
    assert_eq!(winning(times(95_000, 65), 8), None);
    // Two hosts send their vector once as it is.
    assert_eq!(winning(times(50_000, 40), 2), None);
}

#[test]
fn a_header_that_is_accepted_stays_within_its_vector() {
    let subject =
        Subject { signature: Signature { call: 3, bytes: 4096 }, reduction: Some((Element::F32, Op::Sum)) };
    let sound = Header { subject, len: 4096, give: 0..4096, take: 1024..2048 };
    let (random, mut accepted) = (&mut Rng::with_seed(2), 0);
    for _ in 0..200_000 {
        let mut words = sound.words();
        for _ in 0..random.usize(..4) {
            let word = &mut words[random.usize(..Header::WORDS)];
            let choices = [0, u64::MAX, random.u64(..), random.u64(..5000), *word ^ 1 << random.u8(..20)];
            *word = random.choice(choices).unwrap();
        }
        let Ok(header) = Header::parse(words) else { continue };
        accepted += 1;
        assert_eq!(header.words(), words);
        assert!(
            [&header.give, &header.take]
                .iter()
                .all(|range| range.start <= range.end && range.end <= header.len)
        );
        assert!(header.message_len() <= Header::SIZE + SMALL);
        if let Some((element, op)) = header.subject.reduction {
            assert!(Kernel::find(element, op).is_some() && header.len.is_multiple_of(element.size()));
            assert_eq!(header.give, 0..header.len);
        }
    }
    assert!((50_000..150_000).contains(&accepted), "{accepted}");
}

#[test]
fn a_request_that_is_accepted_is_sound() {
    let contact = |identity| Contact {
        identity,
        socket: "[fe80:1111:2222:3333:4444:5555:6666:7777]:7000".parse().ok(),
    };
    let open = |children: Vec<u64>| {
        Request::Open(Group {
            job: 1,
            tag: 2,
            own: contact(1),
            children: children.into_iter().map(contact).collect(),
            parent: Some(contact(7)),
        })
    };
    let widest = open((0..MOST_CHILDREN as u64).map(|child| !child).collect());
    assert!(lobby::encode(&widest).len() <= lobby::LONGEST);
    assert_eq!(Request::parse(&lobby::encode(&widest)), Ok(widest));
    for unsound in
        [open(vec![]), open(vec![4, 4]), open(vec![7]), open((8..2000).collect()), Request::Hello(0)]
    {
        assert_eq!(Request::parse(&lobby::encode(&unsound)), Err(Refusal::Request));
    }

    let (random, sound) = (&mut Rng::with_seed(3), lobby::encode(&open(vec![4, 5, 6])));
    for _ in 0..20_000 {
        let mut bytes = sound.clone();
        let (at, len) = (random.usize(..bytes.len()), random.usize(..40));
        let patch =
            [vec![], vec![random.u8(..)], vec![b'['; 300], sound[random.usize(..sound.len())..].to_vec()];
        bytes.splice(at..bytes.len().min(at + len), random.choice(patch).unwrap());
        if let Ok(Request::Open(group)) = Request::parse(&bytes) {
            assert!(group.place().memory(1) > 0 && !group.children.is_empty());
        }
        assert_eq!(lobby::reply(&bytes), Err(Refusal::Request));
    }
}
