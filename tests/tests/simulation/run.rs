//! One seed, from start to end.

use std::{
    cell::RefCell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
    time::Duration,
};

use tokio::{
    runtime::{Builder, Handle},
    time::{Instant, sleep},
};

use crate::{action::Action, journal, program::Program, world::World};

/// How long after the last fault everything must have converged.
const CONVERGENCE: Duration = Duration::from_mins(1);

thread_local! {
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub(crate) struct Outcome {
    pub(crate) failure: Option<String>,
    pub(crate) journal: String,
}

pub(crate) fn run(seed: u64, with_journal: bool) -> Outcome {
    record_panics();
    // The library draws its jitter and its hash seeds from this generator.
    fastrand::seed(seed);
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _ = panic::catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(async {
            if with_journal {
                journal::open();
            }
            simulate(Program::new(World::new(fastrand::Rng::with_seed(!seed)))).await;
        });
    }));
    let journal = journal::close();
    drop(runtime);
    Outcome { failure: FIRST_PANIC.take(), journal }
}

/// Tokio and the library catch the panics of tasks and handlers, but any panic fails a seed.
fn record_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !has_failed() {
                note!("FAILURE");
                FIRST_PANIC.set(Some(panic.to_string()));
                print(panic);
            }
        }));
    });
}

fn has_failed() -> bool {
    FIRST_PANIC.with_borrow(Option::is_some)
}

async fn simulate(mut program: Program) {
    let rng = &mut program.world.rng;
    let (opening, repertoire) = match rng.u8(..8) {
        0 => Action::migration(),
        _ => (Action::opening(rng), Action::repertoire(rng)),
    };
    for action in opening {
        action.take(&mut program);
    }
    for _ in 0..program.world.rng.usize(10..60) {
        let longest = program.world.rng.choice([0, 0, 20, 20, 200, 200, 1000, 4000]).unwrap();
        if longest > 0 {
            sleep(Duration::from_millis(program.world.rng.u64(..longest))).await;
            program.check();
        }
        if has_failed() {
            return;
        }
        program.world.rng.choice(&repertoire).unwrap().take(&mut program);
    }
    program.calm_down().await;
    converge(&mut program).await;

    // A cache can equal its server and yet be deaf to it.
    for _ in 0..4 {
        Action::Write.take(&mut program);
    }
    converge(&mut program).await;

    let sites = program.end().await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0, "tasks are left");
    assert!(sites.iter().all(|site| site.open_watches() == 0), "watches are left");
}

async fn converge(program: &mut Program) {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(100));
    while !has_failed() {
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(4));
        program.check();
        match program.converged() {
            Ok(()) => return note!("converged"),
            Err(lack) => assert!(start.elapsed() < CONVERGENCE, "no convergence: {lack}"),
        }
    }
}
