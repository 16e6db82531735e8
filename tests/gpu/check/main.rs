//! Checks collectives on GPU buffers against the processor's results, with ranks that are processes on this machine.
//!
//! Usage: `gpu-check RANK,RANK,... SCENARIO...`. A rank is `NODE:PLACE`, and a place is a device's ordinal, `none`
//! for a process without CUDA, `idle` for one that only loads it, `late` for one that loads it after joining, or
//! `split` for a send buffer on device 0 and a receive buffer in main memory. Rank 0 prints what ran.

mod case;
mod cuda;
mod rank;

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use case::Case;
use cuda::Gpu;
use rank::{Mode, Rank, SUM};
use tiercoll::settings::Destination;
use tiercoll::{Communicator, Error, Result, Settings, UniqueId};

const PATIENCE: Duration = Duration::from_secs(200);

fn scenario(rank: &mut Rank, world: &mut Communicator, name: &str) -> Result {
    let (large, me) = (Case { count: rank.large, ..SUM }, rank.team.rank());
    match name {
        "blocking" => rank.sweep(Mode::Blocking),
        "non-blocking" => rank.sweep(Mode::NonBlocking),
        "stream" => rank.sweep(Mode::Stream),
        "types" => rank.types(),
        "allreduce" => rank.check(large, Mode::Blocking),
        "allreduce-on-stream" => rank.check(large, Mode::Stream),
        "communicator-on-stream" => rank.sum_on_stream(world),
        "mismatch" => rank.block(Case { count: rank.large + me, ..SUM }, rank.gpus).map(drop),
        // Rank 1 comes only once rank 0 has returned from starting, so a start that waits for it never returns.
        "start-alone" | "enqueue-alone" => {
            let sign = std::env::temp_dir().join(name);
            while me != 0 && !sign.exists() {
                std::thread::sleep(Duration::from_millis(1));
            }
            let wait: Box<dyn FnOnce() -> _> = if name == "start-alone" {
                Box::new(rank.start(large))
            } else {
                Box::new(rank.enqueue(large)?)
            };
            std::fs::write(sign, "").unwrap();
            rank.compare(large, wait()?)
        }
        // CUDA may put the first call's copies behind the second's wait for it, so the first must have ended.
        "start-then-enqueue" => {
            let (started, calls) = (rank.start(large), || {
                rank.team.context().report.summary().rows.iter().map(|row| row.calls).sum::<u64>()
            });
            let enqueued = rank.enqueue(large)?;
            assert!(calls() > 0, "a stream waits behind a call that still needs CUDA");
            [started()?, enqueued()?].into_iter().try_for_each(|found| rank.compare(large, found))
        }
        "reset" => {
            rank.gpus[0].expect("a reset needs a device").reset();
            rank.gpus = [Some(Gpu::open(me as i32)); 2];
            Ok(())
        }
        _ => Err(Error::Failed(format!("there is no scenario {name}"))),
    }
}

fn run_rank(me: usize, places: &[&str], scenarios: &[String]) -> Result {
    let (node, place) = places[me].split_once(':').ok_or(Error::Failed("a rank is NODE:PLACE".into()))?;
    let mut gpus = match place {
        "none" | "late" => [None; 2],
        "idle" => (cuda::load(), [None; 2]).1,
        "split" => [Some(Gpu::open(0)), None],
        ordinal => [Some(Gpu::open(ordinal.parse().expect("a place"))); 2],
    };
    let (host_id, report) = (Some(node.into()), Some(Destination::File("/dev/null".into())));
    let id = std::io::stdin().lines().next().expect("an id").unwrap().parse()?;
    let mut world =
        Communicator::join_with(Settings { host_id, report, ..settings()? }, &id, me, places.len())?;
    let (team, context) = (world.team().clone(), world.context().clone());
    if place == "late" {
        gpus = [Some(Gpu::open(0)); 2];
    }
    let large = team.settings().gpu_threshold.max(team.settings().gpu_segment * 5 / 4) + 6;
    let mut rank = Rank { team, gpus, large };
    let outcome = scenarios.iter().try_for_each(|name| scenario(&mut rank, &mut world, name));
    if me == 0 {
        let summary = context.report.summary();
        summary.rows.iter().for_each(|row| {
            println!("ran {} {} {}", row.kind.collective, row.kind.algorithm, row.kind.transport)
        });
        summary.fallbacks.iter().for_each(|it| println!("without {}: {}", it.facility, it.reason));
    }
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(place != "none" || !maps.contains("libcuda"), "CUDA was loaded into a process that had none");
    outcome
}

fn settings() -> Result<Settings> {
    Ok(Settings {
        tcp_interfaces: vec!["lo".parse().unwrap()],
        ..Settings::from_env().map_err(Error::Failed)?
    })
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((layout, scenarios)) = arguments.split_first() else {
        eprintln!("usage: gpu-check NODE:PLACE,... SCENARIO...");
        return ExitCode::FAILURE;
    };
    let places: Vec<&str> = layout.split(',').collect();
    if let Ok(me) = std::env::var("GPU_CHECK_RANK") {
        std::thread::spawn(|| {
            std::thread::sleep(PATIENCE);
            eprintln!("a rank is stuck");
            std::process::abort()
        });
        let outcome = run_rank(me.parse().unwrap(), &places, scenarios);
        return outcome
            .inspect_err(|error| println!("rank {me} failed: {error}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let id = UniqueId::with(&settings().unwrap()).unwrap();
    let start = |me: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let child = command
            .args(&arguments)
            .env("GPU_CHECK_RANK", me.to_string())
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        writeln!(child.stdin.as_ref().unwrap(), "{id}").unwrap();
        child
    };
    let children: Vec<_> = (0..places.len()).map(start).collect();
    let statuses: Vec<_> = children.into_iter().map(|mut child| child.wait().unwrap()).collect();
    if statuses.iter().all(|status| status.success()) {
        return ExitCode::SUCCESS;
    }
    println!(
        "the ranks ended with {}",
        statuses.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    );
    ExitCode::FAILURE
}
