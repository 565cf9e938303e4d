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

use crate::{
    action::{Action, ProgramAction},
    journal,
    program::Program,
    world::World,
};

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
    run_with(seed, with_journal, false)
}

/// Files are read and written on other threads, so a run with restarts may not repeat step for step.
pub(crate) fn run_with(seed: u64, with_journal: bool, has_restarts: bool) -> Outcome {
    record_panics();
    // The library draws its jitter and its hash seeds from this generator.
    fastrand::seed(seed);
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _ = panic::catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(async {
            if with_journal {
                journal::open();
            }
            let world = World::new(fastrand::Rng::with_seed(!seed), has_restarts);
            simulate(Program::new(world), has_restarts).await;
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

async fn simulate(mut program: Program, has_restarts: bool) {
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
        if has_restarts && program.world.rng.u8(..8) == 0 {
            restart(&mut program).await;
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

async fn restart(program: &mut Program) {
    let had_gateway = program.front.is_some();
    program.restart().await;
    Action::Program(ProgramAction::Consume).take(program);
    if had_gateway {
        Action::Program(ProgramAction::Serve).take(program);
    }
    for pause in [1, 10, 100, 200] {
        sleep(Duration::from_millis(pause)).await;
        program.check();
    }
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
