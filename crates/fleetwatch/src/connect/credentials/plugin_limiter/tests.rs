use futures::future::join_all;
use tokio::time::sleep;

use super::*;

const TOGETHER: Duration = Duration::from_millis(1);

fn plugin(command: &str, profile: &str) -> Exec {
    Exec {
        command: command.into(),
        args: Vec::new(),
        env: vec![("PROFILE".into(), profile.into())],
        api_version: String::new(),
        install_hint: String::new(),
        cluster: None,
    }
}

fn alike(count: usize) -> Vec<Exec> {
    (0..count).map(|_| plugin("cloud", "expired")).collect()
}

/// Asks for all of `plugins` at once, and says when each started. Each runs for `time`.
async fn starts(
    limiter: &PluginLimiter,
    plugins: &[Exec],
    time: Duration,
    succeeds: bool,
) -> Vec<Duration> {
    let asked = Instant::now();
    let work = || async move {
        let started = asked.elapsed();
        sleep(time).await;
        if succeeds { Ok(started) } else { Err(started) }
    };
    let outcomes = join_all(plugins.iter().map(|plugin| limiter.run(plugin, work()))).await;
    outcomes.into_iter().map(|(Ok(started) | Err(started))| started).collect()
}

/// How many turns `healthy` waits, if it asks this long after plugins that hang.
async fn turns_waited(hanging: &[Exec], healthy: Exec, later: Duration) -> u64 {
    let limiter = PluginLimiter::new(4);
    let waited = async {
        sleep(later).await;
        starts(&limiter, &[healthy], Duration::ZERO, true).await[0]
    };
    let (_, waited) = tokio::join!(starts(&limiter, hanging, 15 * TURN, false), waited);
    waited.div_duration_f64(TURN).ceil() as u64
}

/// The most plugins that started at one instant, of those that started after `time`.
fn largest_batch(starts: &[Duration], time: Duration) -> usize {
    let batch = |start| starts.iter().filter(|other| *other == start).count();
    starts.iter().filter(|start| **start >= time).map(batch).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_plugin_that_differs_from_those_that_hang_waits_for_one_turn() {
    for (healthy, later) in [
        (plugin("other", "expired"), TOGETHER),
        (plugin("cloud", "valid"), TOGETHER),
        (plugin("cloud", "expired"), TURN + TURN / 4),
    ] {
        assert_eq!(turns_waited(&alike(100), healthy, later).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_waits_one_turn_longer_for_twice_as_many_that_hang() {
    let healthy = || plugin("cloud", "expired");
    for (count, turns) in [(100, 4), (200, 5), (1000, 7)] {
        assert_eq!(turns_waited(&alike(count), healthy(), TOGETHER).await, turns);
    }
    let commands: Vec<_> = (0..100).map(|index| plugin(&format!("cloud-{index}"), "")).collect();
    assert_eq!(turns_waited(&commands, healthy(), TOGETHER).await, 4);
}

#[tokio::test(start_paused = true)]
async fn plugins_that_succeed_start_a_few_at_a_time_even_if_they_are_slow() {
    let limiter = PluginLimiter::new(4);
    let quick = starts(&limiter, &alike(100), TURN / 4, true).await;
    assert_eq!(largest_batch(&quick, Duration::ZERO), 4);
    let slow = starts(&limiter, &alike(100), TURN + TURN / 4, true).await;
    assert_eq!(largest_batch(&slow, 2 * TURN), 4);
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_back_to_normal_once_nobody_waits() {
    let (limiter, plugins) = (PluginLimiter::new(4), alike(100));
    let afterwards = async {
        sleep(10 * TURN).await;
        starts(&limiter, &plugins, TURN / 4, true).await
    };
    let (_, later) = tokio::join!(starts(&limiter, &plugins, 15 * TURN, false), afterwards);
    assert_eq!(largest_batch(&later, Duration::ZERO), 4);
}
