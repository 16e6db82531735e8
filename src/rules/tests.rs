use fastrand::Rng;
use tiercoll_algorithms::{Algorithm, Order, Parameters};

use super::*;
use crate::Settings;

/// A number up to 2^`bits`, as often small as large, and often at or next to a power of two.
fn number(random: &mut Rng, bits: u32) -> usize {
    let power = 1usize << random.u32(..=bits);
    [random.usize(..=power), power, power - 1, (power + 1).min(1 << bits)][random.usize(..4)]
}

fn some<T: Copy>(random: &mut Rng, all: &[T], rarity: u8) -> Vec<T> {
    let count = if random.u8(..rarity) == 0 { random.usize(1..4) } else { 0 };
    (0..count).map(|_| all[random.usize(..all.len())]).collect()
}

fn ranges(random: &mut Rng, bits: u32) -> Ranges {
    let range = |random: &mut Rng| {
        let low = number(random, bits);
        low..=if random.bool() { usize::MAX } else { low + number(random, bits) }
    };
    if random.u8(..3) > 0 {
        Ranges::default()
    } else {
        Ranges((0..random.u8(1..3)).map(|_| range(random)).collect())
    }
}

/// Any rule at all, even one that the parser would refuse.
fn rule(random: &mut Rng) -> Rule {
    let [radix, leaders, segment, threshold] =
        [(); 4].map(|()| if random.bool() { 0 } else { number(random, 22) });
    let parameters = Parameters {
        radix: radix as u32,
        leaders: leaders as u32,
        segment,
        threshold,
        ..Parameters::default()
    };
    Rule {
        collectives: some(random, &Collective::ALL, 2),
        bytes: ranges(random, 45),
        ranks: ranges(random, 20),
        nodes: ranges(random, 12),
        ranks_per_node: ranges(random, 8),
        shared_cache: some(random, &[true, false], 4).pop(),
        level: some(random, &Level::ALL, 4).pop(),
        elements: some(random, &Element::ALL, 8),
        operations: some(random, &Op::ALL, 8),
        memory: some(random, &MemoryKind::ALL, 8),
        plan: Algorithm::ALL
            .get(random.usize(..=Algorithm::ALL.len()))
            .map(|&algorithm| Plan { algorithm, parameters }),
        origin: String::new(),
    }
}

fn shape(random: &mut Rng) -> Shape {
    let ranks = number(random, 20).max(1);
    let nodes = if random.bool() { 1 } else { number(random, 20).clamp(1, ranks) };
    let even = ranks.div_ceil(nodes);
    let ranks_per_node = if random.bool() { even } else { random.usize(even..=ranks - nodes + 1) };
    let blocked = nodes == 1 || nodes == ranks || random.bool();
    Shape { ranks, nodes, ranks_per_node, blocked, single_copy: random.bool(), shared_cache: random.bool() }
}

fn query(random: &mut Rng, collective: Collective) -> Query {
    let bytes = if collective.has_size() { number(random, 62) } else { 0 };
    let plain = Query { collective, bytes, element: 1, commutes: true, predefined: None };
    let (element, op) = (random.choice(Element::ALL).unwrap(), random.choice(Op::ALL).unwrap());
    match collective.reduces() {
        true if random.bool() => Query { element: element.size(), predefined: Some((element, op)), ..plain },
        true => Query { element: number(random, 30).max(1), commutes: random.bool(), ..plain },
        false => plain,
    }
}

fn can_run(plan: &Plan, settings: &Settings, shape: &Shape, query: &Query) -> bool {
    let order = match query.commutes {
        _ if settings.reproducible && query.collective.reduces() => Order::LeftFold,
        true => Order::Any,
        false => Order::Ranks,
    };
    let info = plan.algorithm.info();
    info.collectives.contains(&query.collective)
        && (info.limits)(shape).is_some_and(|limits| limits.allow(order, query.element))
}

#[test]
fn every_table_has_an_algorithm_that_can_run_every_call() {
    let mut random = Rng::with_seed(1);
    for round in 0..3000 {
        // Every other table is the built-in one alone.
        let rules = (0..round % 2 * random.usize(..12)).map(|_| rule(&mut random)).collect();
        let (settings, shape) =
            (Settings { rules, reproducible: random.bool(), ..Settings::default() }, shape(&mut random));
        let selector = Selector::new(&settings, &shape);
        for collective in Collective::ALL {
            let query = query(&mut random, collective);
            let rule =
                selector.deciding(&settings, &query).unwrap_or_else(|| panic!("{query:?} on {shape:?}"));
            assert!(rule.fits(&shape) && rule.is_about(collective) && rule.bytes.contains(query.bytes));
            match selector.select(&query) {
                Ok(plan) => {
                    assert!(can_run(plan, &settings, &shape, &query), "{plan:?}: {query:?} on {shape:?}")
                }
                Err(_) => assert!(rule.plan.is_none() && !rule.origin.starts_with("built-in")),
            }
            let substitute = selector.substitute(&query, 1 << Algorithm::SingleCopy as u8);
            assert!(
                substitute.algorithm != Algorithm::SingleCopy
                    && can_run(substitute, &settings, &shape, &query)
            );
        }
    }
}

#[test]
fn a_printed_table_parses_back_to_itself() {
    let mut random = Rng::with_seed(2);
    let all = (0..3000).map(|_| rule(&mut random)).chain(BUILT_IN.iter().cloned());
    let valid: Vec<Rule> = all.filter(|rule| parse(&rule.to_string()).is_ok()).collect();
    assert!(valid.len() > 900, "only {} rules were accepted", valid.len());
    for table in valid.chunks(7) {
        let text = table.iter().map(Rule::to_string).collect::<Vec<_>>().join("#");
        let bare: Vec<Rule> =
            table.iter().map(|rule| Rule { origin: String::new(), ..rule.clone() }).collect();
        assert_eq!(parse(&text).unwrap(), bare, "{text}");
    }
}

#[test]
fn damaged_rules_are_refused_or_mean_what_they_print_as() {
    const PIECES: [&str; 20] = [
        ":",
        "#",
        ",",
        "-",
        "@",
        "=",
        "[",
        "]",
        " ",
        "\r\n",
        "0",
        "9999999999999999999",
        ".",
        "k",
        "inf",
        "é",
        "–",
        "İ",
        "\u{1b}",
        "mpi_",
    ];
    let (mut random, mut accepted) = (Rng::with_seed(3), 0);
    for _ in 0..8000 {
        let mut text = rule(&mut random).to_string();
        for _ in 0..random.u8(1..4) {
            let cuts: Vec<usize> = (0..=text.len()).filter(|&at| text.is_char_boundary(at)).collect();
            let start = random.usize(..cuts.len());
            let end = cuts[(start + random.usize(..3)).min(cuts.len() - 1)];
            text.replace_range(cuts[start]..end, PIECES.get(random.usize(..24)).unwrap_or(&""));
        }
        match parse(&text) {
            Ok(rules) => rules.into_iter().for_each(|rule| {
                accepted += 1;
                assert_eq!(parse(&rule.to_string()), Ok(vec![rule]), "{text:?}");
            }),
            Err(mistake) => {
                assert!(mistake.excerpt.is_some() && !mistake.to_string().contains(['\u{1b}', '\r']))
            }
        }
    }
    assert!(accepted > 100);
}

#[test]
fn rules_are_read_as_people_type_them() {
    for (typed, meant) in [
        ("allreduce:4k-inf:[2-64]:@ring#bcast:@host#", "allreduce:4k-inf:[2-64]:@ring#bcast:@host"),
        (" MPI_Allreduce : 4 KiB - INF : [ 2 - 64 ] : @Ring \r\n", "allreduce:4k-inf:[2-64]:@ring"),
        ("@node-ring:Reduce-Scatter:1.5MB-", "reduce_scatter:1536k-inf:@node_ring"),
        (
            "allreduce:0-4k,64k-1M:host:[8,16-inf]:inf:@tree",
            "allreduce:0-4k,64k-1m:[8,16-inf]:memory=host:@tree",
        ),
        ("Broadcast:4096B:ppn=[2-4]:@flat:Segment = 8192", "bcast:4k-4k:ranks_per_node=2-4:@flat:segment=8k"),
        ("reduce:type=MPI_DOUBLE,f32:op=MPI_PROD:@host", "reduce:type=f64,f32:op=product:@host"),
    ] {
        let rules: Vec<String> = parse(typed).unwrap().iter().map(Rule::to_string).collect();
        assert_eq!(rules.join("#"), meant);
    }
}

#[test]
fn a_refusal_gives_the_reason_and_marks_the_place() {
    for (text, place, reason) in [
        ("alreduce:@ring", "alreduce", "did you mean `allreduce`?"),
        ("bcast:@host#allreduce:@rnig", "rnig", "did you mean `ring`?"),
        ("allreduce:@knomial", "@knomial", "does no allreduce; these do: "),
        ("allreduce:ring", "ring", "write `@ring`"),
        ("allreduce:4k-inf", "allreduce:4k-inf", "needs an algorithm"),
        ("allreduce:@0", "0", "by name"),
        ("bcast:0", "0", "`@host` to switch tiercoll off"),
        ("bcast:0-1,024:@flat", "024", "a comma separates"),
        ("bcast:8k-4k:@flat", "8k-4k", "ends before it starts"),
        ("bcast:0-4q:@flat", "0-4q", "not a number"),
        ("bcast:0-1.000:@flat", "0-1.000", "not a whole number"),
        ("bcast:0-99999999t:@flat", "0-99999999t", "too large"),
        ("bcast:[2-8:@flat", "[2-8", "has no `]`"),
        ("bcast:reduce:@flat", "reduce", "already has `bcast`"),
        ("bcast:node=2:@flat", "node", "did you mean `nodes`?"),
        ("bcast:count=2:@flat", "count", "can differ"),
        ("bcast:@host:radix=4", "radix=4", "takes no parameters"),
        ("alltoallv:0-4k:@hybrid", "0-4k", "threshold="),
        ("bcast:type=f64:@flat", "type=f64", "different types"),
        ("reduce:type=f64:op=bit_or:@flat", "type=f64", "does not define"),
    ] {
        let mistake = parse(text).unwrap_err();
        let (line, marks) = mistake.excerpt.as_ref().unwrap().split_once('\n').unwrap();
        assert!(mistake.why.contains(reason), "{text}: {mistake}");
        assert_eq!(&line[marks.find('^').unwrap()..marks.len()], place);
    }
    assert!(parse(&"@flat#".repeat(5000)).unwrap_err().why.contains("more than 4096"));
}

#[test]
fn a_rule_applies_only_where_all_its_conditions_and_its_algorithm_allow() {
    let rules =
        parse("reduce:type=f32:op=min,max:@serial#0-8,100-200:[4]:@tree#cuda:@host#reduce:@host").unwrap();
    let settings = Settings { rules, ..Settings::default() };
    let selector = Selector::new(
        &settings,
        &Shape {
            ranks: 4,
            nodes: 1,
            ranks_per_node: 4,
            blocked: true,
            single_copy: true,
            shared_cache: true,
        },
    );
    let chosen = |bytes, commutes, predefined| {
        let query = Query { collective: Collective::Reduce, bytes, element: 4, commutes, predefined };
        selector.select(&query).map_or("host", |plan| plan.algorithm.info().name)
    };
    assert_eq!(chosen(8, true, Some((Element::F32, Op::Max))), "serial");
    assert_eq!(chosen(8, true, Some((Element::F32, Op::Sum))), "tree");
    assert_eq!(chosen(8, true, Some((Element::I32, Op::Max))), "tree");
    assert_eq!(
        [8, 12, 100, 200, 204].map(|bytes| chosen(bytes, true, None)),
        ["tree", "host", "tree", "tree", "host"]
    );
    assert_eq!(chosen(8, false, None), "host", "a tree does not keep rank order");
    assert!(selector.select(&Query::sized(Collective::Bcast, 64, 1, &crate::Reduction::None)).is_ok());
}
