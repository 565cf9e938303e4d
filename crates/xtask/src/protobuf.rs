//! `cargo xtask protobuf`: writes the converter's tables, and proves them against the Go types.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, ensure};
use fleetwatch_protobuf::{Converter, Schema};
use k8s_openapi::ByteString;
use serde::Deserialize;
use testkit::Scratch;

use crate::command;

/// One release of `k8s.io/api` for each minor version of Kubernetes that is supported.
const RELEASES: [(u32, u32); 8] =
    [(30, 14), (31, 14), (32, 13), (33, 13), (34, 13), (35, 12), (36, 8), (37, 4)];

const GENERATOR: &str = "crates/fleetwatch-protobuf/generate";
const TABLES: &str = "crates/fleetwatch-protobuf/src/tables.txt";
const SAMPLES: &str = "tests/go/samples";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Change nothing, and fail if the tables are out of date
    #[arg(long)]
    check: bool,
    /// Compare with the Go types of these minor versions alone [default: all]
    #[arg(long, value_name = "MINOR", value_delimiter = ',')]
    minor: Vec<u32>,
}

/// One response in both encodings.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    api_version: String,
    kind: String,
    is_watch: bool,
    protobuf: ByteString,
    json: ByteString,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let mut generate = command::new("go");
    generate.args(["-C", GENERATOR, "run", "."]).args(RELEASES.map(tag));
    let (tables, file) = (command::output(&mut generate).await?, command::root().join(TABLES));
    if fs::read_to_string(&file)? != tables {
        ensure!(!args.check, "{TABLES} is out of date; run `cargo xtask protobuf`");
        eprintln!("updated {TABLES}; run this again to compare it with the Go types");
        return Ok(fs::write(file, tables)?);
    }
    for release @ (minor, _) in RELEASES {
        if args.minor.is_empty() || args.minor.contains(&minor) {
            let samples = samples(&tag(release)).await?;
            let count = samples.lines().try_fold(0, |count, line| {
                let sample: Sample = serde_json::from_str(line)?;
                let about = || format!("{} {} of 1.{minor}", sample.api_version, sample.kind);
                sample.compare(minor).with_context(about).map(|()| count + 1)
            })?;
            ensure!(count > 0, "there are no samples of 1.{minor}");
            println!("ok: {count} responses of 1.{minor} convert to Go's own JSON");
        }
    }
    Ok(())
}

fn tag((minor, patch): (u32, u32)) -> String {
    format!("v0.{minor}.{patch}")
}

/// Builds the program in a module of its own, which can have any release of the types.
async fn samples(release: &str) -> Result<String> {
    let module = Scratch::new()?;
    for entry in fs::read_dir(command::root().join(SAMPLES))? {
        let entry = entry?;
        fs::copy(entry.path(), module.path().join(entry.file_name()))?;
    }
    let requirement = format!("module samples\ngo 1.26.0\nrequire k8s.io/client-go {release}\n");
    module.write("go.mod", requirement)?;
    // Without optimisation the types compile in half the time.
    let arguments = ["run", "-mod=mod", "-buildvcs=false", "-gcflags=k8s.io/api/...=-N -l", "."];
    command::output(command::new("go").arg("-C").arg(module.path()).args(arguments)).await
}

impl Sample {
    fn compare(&self, minor: u32) -> Result<()> {
        let schema = Schema::find(minor, &self.api_version, &self.kind).context("no schema")?;
        let start = if self.is_watch { Converter::watch } else { Converter::list };
        let (mut converter, mut json) = (start(Arc::new(schema)), Vec::new());
        let mut input = &self.protobuf.0[..];
        while converter.convert(&mut input, &mut json)? {}
        ensure!(converter.is_complete(), "the converter expects more");

        let expected = &self.json.0;
        let same = json.iter().zip(expected).take_while(|(own, go)| own == go).count();
        let excerpt = |text: &[u8]| {
            String::from_utf8_lossy(&text[same.saturating_sub(150)..text.len().min(same + 80)])
                .into_owned()
        };
        ensure!(
            json == *expected,
            "Go wrote\n  {}\nand not\n  {}",
            excerpt(expected),
            excerpt(&json)
        );
        Ok(())
    }
}
