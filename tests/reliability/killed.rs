//! A rank dies by `SIGKILL` at a random moment. `KILLS` and `SEED` in the environment choose the moments.

use std::time::Duration;

use crate::ranks::{Ending, HASTY, Job, PATIENT, RANKS, Transport, each, play_if_rank};

fn setting(name: &str, otherwise: u64) -> u64 {
    std::env::var(name).map_or(otherwise, |value| value.parse().unwrap())
}

fn kill_at_random(transport: Transport) {
    play_if_rank(u64::MAX, |_, _| ());
    let (mut random, kills) = (fastrand::Rng::with_seed(setting("SEED", 1)), setting("KILLS", 20));
    // Half of the delays count from the start of set-up and half from its end. Each order of magnitude from
    // 0.1 ms to 0.1 s gets as many.
    let moments = (0..kills).map(|kill| {
        let delay = Duration::from_secs_f64(1e-4 * 1e3f64.powf((kill as f64 + random.f64()) / kills as f64));
        (random.usize(..RANKS), kill % 2 == 1, delay)
    });
    let set_up = each(moments, |(victim, after_set_up, delay)| {
        let mut job = Job::start(transport, "", if after_set_up { PATIENT } else { HASTY });
        if after_set_up {
            job.await_set_up();
        }
        std::thread::sleep(delay);
        job.kill(victim);
        let (endings, name) = (job.endings(), format!("rank {victim} "));
        let names_it = |ending: &Ending| matches!(ending, Ending::Failed(why) if why.contains(&name));
        assert!(!after_set_up || endings.iter().all(names_it), "rank {victim} was killed: {endings:?}");
        assert!(!endings.contains(&Ending::Finished));
        endings.iter().all(|ending| matches!(ending, Ending::Failed(_)))
    });
    let in_calls = set_up.iter().filter(|&&set_up| set_up).count() as u64;
    println!("{transport:?}: {} kills during set-up, {in_calls} during calls", kills - in_calls);
    assert!(in_calls < kills);
}

#[test]
fn over_shm() {
    kill_at_random(Transport::Shm);
}

#[test]
fn over_tcp() {
    kill_at_random(Transport::Tcp);
}
