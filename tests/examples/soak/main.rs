//! Churn and faults on real servers, for as long as asked. `cargo xtask soak` runs this.
//!
//! Each minute the faults stop, every cache and a slow subscriber are compared with the servers,
//! and a line of figures is printed.

mod fleet;

use std::{alloc::System, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fleetwatch_tests::Usage;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::{Instant, sleep};

use self::fleet::Fleet;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const WRITES_BETWEEN_FAULTS: u32 = 20;

/// The rest of each minute is for the caches to converge.
const CHURN: Duration = Duration::from_secs(45);

/// In minutes.
const RESTART_INTERVAL: u32 = 4;

#[derive(Parser)]
struct Args {
    #[arg(long)]
    minutes: u32,
    #[arg(long)]
    seed: Option<u64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { minutes, seed } = Args::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u64(..));
    println!("seed {seed}");
    let mut fleet = Fleet::start(seed).await;
    println!(
        "minute  writes  faults   events  objects  healed (s)  heap (KiB)  RSS (KiB)  tasks  files"
    );
    let (began, mut writes, mut faults) = (Instant::now(), 0, 0);
    let mut first = None;
    for minute in 1..=minutes {
        let end = began + Duration::from_mins(minute.into());
        let calm = Instant::now() + CHURN;
        if minute % RESTART_INTERVAL == 0 {
            fleet.restart_a_server().await;
            faults += 1;
        }
        while Instant::now() < calm {
            fleet.write().await;
            writes += 1;
            if writes % WRITES_BETWEEN_FAULTS == 0 {
                fleet.disturb().await;
                faults += 1;
            }
            sleep(WRITE_INTERVAL).await;
        }
        let healing = Instant::now();
        let objects = fleet.heal().await?;
        let healed = healing.elapsed().as_secs_f64();
        tokio::time::sleep_until(end).await;

        let usage @ Usage { tasks, files, heap } = Usage::measure(ALLOCATOR);
        let (events, heap, resident) = (fleet.events(), heap / 1024, resident_kib()?);
        println!(
            "{minute:6}  {writes:6}  {faults:6}  {events:7}  {objects:7}  {healed:10.1}  \
             {heap:10}  {resident:9}  {tasks:5}  {files:5}"
        );
        let first = *first.get_or_insert(usage);
        ensure!(
            tasks <= 2 * first.tasks && files <= 2 * first.files && usage.heap <= 4 * first.heap,
            "the process has grown from {first:?} to {usage:?}"
        );
    }
    println!("every cache equalled its server at each of {minutes} comparisons");
    Ok(())
}

fn resident_kib() -> Result<u64> {
    let own = std::process::id().to_string();
    let output = Command::new("ps").args(["-o", "rss=", "-p", &own]).output().context("run ps")?;
    String::from_utf8_lossy(&output.stdout).trim().parse().context("read the output of ps")
}
