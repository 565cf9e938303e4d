//! The results as Markdown.

mod chart;
mod targets;
mod units;

use std::collections::BTreeSet;

use clap::ValueEnum;

pub(crate) use self::chart::chart;
use crate::{results::Results, scenario::Scenario, sizes::Sizes};

pub(crate) fn markdown(results: &Results, sizes: &Sizes) -> String {
    let mut text = "Each figure is the median of the runs, then their range.\n\n".to_owned();
    text += &format!("### Targets\n\n{}", targets::table(results, sizes));
    for &scenario in Scenario::value_variants() {
        let (clients, metrics): (BTreeSet<_>, BTreeSet<_>) = results.keys(scenario).unzip();
        if clients.is_empty() {
            continue;
        }
        let head = [String::new()].into_iter().chain(clients.iter().map(ToString::to_string));
        let rows = metrics.iter().map(|&metric| {
            let cells = clients.iter().map(|&client| {
                let spread = results.get(scenario, client, metric);
                spread.map_or_else(String::new, |spread| metric.unit().spread(spread))
            });
            [metric.title().to_owned()].into_iter().chain(cells).collect()
        });
        text += &format!("\n### {}\n\n{}", title(scenario, sizes), table(head.collect(), rows));
    }
    text
}

fn title(scenario: Scenario, sizes: &Sizes) -> String {
    let fleet = |clusters, pods| format!("{} clusters of {} pods", count(clusters), count(pods));
    let usual = fleet(sizes.clusters, sizes.pods);
    match scenario {
        Scenario::Peers => format!("`peers`: {usual}"),
        Scenario::Large => format!("`large`: {}", fleet(sizes.large_clusters, sizes.pods)),
        Scenario::Unique => format!("`unique`: {usual}, each a workload of its own"),
        Scenario::Corpus => format!("`corpus`: {usual}, from a file of templates"),
        Scenario::Churn => format!("`churn`: {usual}"),
        Scenario::Scale => format!("`scale`: from one cluster of {} pods", count(sizes.pods)),
        Scenario::Serve => {
            let fleet = fleet(sizes.served_clusters, sizes.served_pods);
            format!("`serve`: {fleet} and {} nodes", count(sizes.served_nodes))
        }
        Scenario::Idle => format!("`idle`: {} clusters of 5 resources", count(sizes.idle_clusters)),
        Scenario::Isolation => format!("`isolation`: the gateway of {}", fleet(2, sizes.pods)),
        Scenario::Query => format!("`query`: {}", fleet(sizes.queried_clusters, sizes.served_pods)),
        Scenario::Huge => {
            let (clusters, objects) = (count(sizes.huge_clusters), count(sizes.pods));
            format!("`huge`: {clusters} clusters of {objects} pods and nodes")
        }
        Scenario::Restart => {
            format!("`restart`: {}", fleet(sizes.queried_clusters, sizes.served_pods))
        }
        Scenario::Shards => format!(
            "`shards`: {}; memory is that of the largest replica, and CPU that of all",
            fleet(sizes.sharded_clusters, sizes.pods / 2)
        ),
        Scenario::Gzip => "`gzip`: the pods of `api-server`, compressed".into(),
        Scenario::SlowLink => "`slow-link`: those pods, compressed, at 100 Mbit/s".into(),
        _ => scenario.real_kind().map_or_else(String::new, |kind| {
            format!("`{scenario}`: {} {} on a real server", count(kind.count(sizes)), kind.plural())
        }),
    }
}

fn count(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

fn table(head: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = "|---".repeat(head.len()) + "|\n";
    line(head) + &rule + &rows.map(line).collect::<String>()
}
