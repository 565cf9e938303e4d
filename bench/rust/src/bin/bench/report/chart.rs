//! The side-by-side results as bars, in SVG.

use std::fmt::Write;

use anyhow::{Context, Result};
use bench::protocol::Client::{self, Fleetwatch, GoDynamic, GoTyped, KubeDynamic, KubeTyped};

use super::count;
use crate::{
    results::{Metric, Results},
    scenario::Scenario,
    sizes::Sizes,
};

const CLIENTS: [Client; 5] = [Fleetwatch, GoTyped, KubeTyped, KubeDynamic, GoDynamic];
const PANELS: [Metric; 4] = [Metric::Memory, Metric::SyncCpu, Metric::UpdateCpu, Metric::ReadCpu];

const MARGIN: usize = 16;
const ROW: usize = 24;
const NAMES: usize = 168;
const LONGEST_BAR: f64 = 190.0;
const PANEL_WIDTH: usize = 440;
const PANEL_HEIGHT: usize = ROW * (CLIENTS.len() + 2);

pub(crate) fn chart(results: &Results, sizes: &Sizes) -> Result<String> {
    let (width, height) = (2 * PANEL_WIDTH + MARGIN, 2 * PANEL_HEIGHT + 2 * MARGIN + ROW / 2);
    let pods = count(sizes.clusters * sizes.pods);
    let caption = format!("Medians for {pods} pods. Shorter is better.");
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<title>Fleetwatch beside client-go and kube</title>
<rect width="{width}" height="{height}" rx="6" fill="#fff"/>
<text x="{MARGIN}" y="{}" fill="#59636e">{caption}</text>
"##,
        height - MARGIN
    );
    for (index, metric) in PANELS.into_iter().enumerate() {
        let (x, y) = (MARGIN + index % 2 * PANEL_WIDTH, MARGIN + index / 2 * PANEL_HEIGHT);
        writeln!(svg, r#"<g transform="translate({x} {y})">"#)?;
        panel(results, metric, &mut svg)?;
        svg += "</g>\n";
    }
    Ok(svg + "</svg>\n")
}

fn panel(results: &Results, metric: Metric, svg: &mut String) -> Result<()> {
    let median = |client| Some(results.get(Scenario::Peers, client, metric)?.median);
    let values: Option<Vec<f64>> = CLIENTS.into_iter().map(median).collect();
    let values = values.context("the chart needs the peers scenario, with every client")?;
    let largest = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    writeln!(svg, r#"<text y="14" font-size="15" font-weight="600">{}</text>"#, metric.title())?;
    for (row, (client, value)) in CLIENTS.into_iter().zip(values).enumerate() {
        let (top, length) = (ROW * (row + 1) + 4, (value / largest * LONGEST_BAR).max(1.0));
        let (line, end) = (top + 13, NAMES as f64 + length + 6.0);
        let colour = if client == Fleetwatch { "#0969da" } else { "#afb8c1" };
        writeln!(svg, r#"<text y="{line}">{client}</text>"#)?;
        writeln!(
            svg,
            r#"<rect x="{NAMES}" y="{top}" width="{length:.1}" height="17" fill="{colour}"/>"#
        )?;
        writeln!(svg, r#"<text x="{end:.1}" y="{line}">{}</text>"#, metric.show(value))?;
    }
    Ok(())
}
