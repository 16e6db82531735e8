//! What the rules cost: a selection in every call, and a selector for every new set of processes.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use tiercoll::rules::{self, Selector};
use tiercoll::{Collective, Element, Op, Query, Reduction, Settings};
use tiercoll_algorithms::Shape;

fn shape(nodes: usize, ranks_per_node: usize) -> Shape {
    Shape {
        ranks: nodes * ranks_per_node,
        nodes,
        ranks_per_node,
        blocked: true,
        single_copy: true,
        shared_cache: true,
    }
}

fn selection(criterion: &mut Criterion) {
    let sum = Reduction::predefined(Element::F64, Op::Sum).expect("numbers can be added");
    let ranges: String = (0..16).map(|step| format!("allreduce:{step}k-{}k:@flat#", step + 1)).collect();
    let tuned =
        Settings { rules: rules::parse(&ranges).expect("the rules are valid"), ..Settings::default() };
    let cases = [
        ("8 B on 2 ranks", Settings::default(), shape(1, 2), 8),
        ("1 MiB on 1024 nodes", Settings::default(), shape(1024, 64), 1 << 20),
        ("1 MiB past 16 of a user's rules", tuned, shape(1, 2), 1 << 20),
    ];
    for (name, settings, shape, bytes) in cases {
        let (selector, query) =
            (Selector::new(&settings, &shape), Query::sized(Collective::Allreduce, bytes, 8, &sum));
        criterion.bench_function(&format!("select/{name}"), |bencher| {
            bencher.iter(|| black_box(&selector).select(black_box(&query)));
        });
    }
    let settings = Settings::default();
    criterion.bench_function("resolve for a team", |bencher| {
        bencher.iter(|| Selector::new(&settings, black_box(&shape(16, 64))));
    });
}

criterion_group!(benches, selection);
criterion_main!(benches);
