//! Speed of the reduction kernels: `cargo bench -p tiercoll-bench --bench kernels [FILTER]`.
//!
//! Throughput counts the bytes of the result. Each of them takes two reads and a write.

use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};
use tiercoll_kernels::{Element, Kernel, Op};

const PAGE: usize = 4096;

/// Times `kernel` on a left, a right and a third buffer, with the result in the one numbered `to`.
fn time(group: &mut BenchmarkGroup<WallTime>, name: String, kernel: Kernel, bytes: usize, to: usize) {
    group.throughput(Throughput::BytesDecimal(bytes as u64)).bench_function(name, |bencher| {
        // This byte makes a normal number in every floating-point format.
        let mut buffers = [(); 3].map(|()| vec![0x3c_u8; bytes + 2 * PAGE]);
        // Large blocks from `malloc` start 16 bytes into a page.
        let pointers = buffers.each_mut().map(|buffer| {
            let start = buffer.as_ptr().align_offset(PAGE) + 16;
            buffer[start..].as_mut_ptr()
        });
        let (kernel, to, left, right, bytes) =
            black_box((kernel, pointers[to], pointers[0], pointers[1], bytes));
        // SAFETY: each buffer holds `bytes` bytes, and they are the same or apart.
        bencher.iter(|| unsafe { kernel.apply(to, left, right, bytes) });
    });
}

fn lookup(criterion: &mut Criterion) {
    criterion.bench_function("find", |bencher| {
        bencher.iter(|| Kernel::find(black_box(Element::F64), black_box(Op::Sum)))
    });
}

/// The commonest kernel, from one element to more than the caches hold.
fn sizes(criterion: &mut Criterion) {
    let kernel = Kernel::find(Element::F64, Op::Sum).expect("MPI defines the sum of doubles");
    let mut group = criterion.benchmark_group("f64_sum");
    for bytes in [8, 56, 64, 248, 512, 8 << 10, 256 << 10, 32 << 20] {
        for (to, case) in ["into_left", "into_right", "apart"].into_iter().enumerate() {
            time(&mut group, format!("{case}/{bytes}"), kernel, bytes, to);
        }
    }
}

/// Every kernel within the first-level cache, where one that is not vector code stands out.
fn every_kernel(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("8KiB");
    for element in Element::ALL {
        for op in Op::ALL {
            for (set, kernel) in Kernel::variants(element, op) {
                time(&mut group, format!("{set}/{element}/{op}"), kernel, 8 << 10, 2);
            }
        }
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(5))
        .measurement_time(Duration::from_millis(30))
        .sample_size(10)
        .nresamples(1001)
        .configure_from_args();
    lookup(&mut criterion);
    sizes(&mut criterion);
    every_kernel(&mut criterion);
    criterion.final_summary();
}
