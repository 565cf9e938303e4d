//! `cargo xtask semver`: whether the libraries still have every public item of the last release.
//!
//! By itself, cargo-semver-checks would build the dependencies anew for each library and each
//! version. So it is given rustdoc's JSON, which is made in the workspace's own target folder.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use testkit::Scratch;
use tokio::{process::Command, task::spawn_blocking};

use crate::{
    cargo, command,
    released::{self, RELEASED},
};

const TOOL: (&str, &str) = ("cargo-semver-checks", "0.51.0");

/// The published libraries, each of which has a folder of its name in `crates`.
const LIBRARIES: [&str; 4] =
    ["fleetwatch", "fleetwatch-gateway", "fleetwatch-hub", "fleetwatch-protobuf"];

/// The tool reads private and hidden items too, to tell for instance whether a trait is sealed.
const RUSTDOC_FLAGS: &str = "-Zunstable-options --output-format=json --document-private-items \
    --document-hidden-items --cap-lints=allow";

pub(crate) async fn run() -> Result<()> {
    let tool = spawn_blocking(|| testkit::tools::cargo_tool(TOOL.0, TOOL.1)).await??;
    let source = released::source().await?;
    // A library that is newer than the release has nothing to stay compatible with.
    let was_released = |name: &&str| source.join("crates").join(name).exists();
    let libraries = Vec::from_iter(LIBRARIES.into_iter().filter(was_released));

    let mut in_release = cargo::command();
    // Cargo would take the two trees' packages for the same ones, and mix up their builds. It keeps
    // apart what is built through a wrapper, even one that does nothing.
    in_release.current_dir(&source).env("RUSTC_WORKSPACE_WRAPPER", "env");
    let old = document(in_release, &libraries).await?;
    let new = document(cargo::command(), &libraries).await?;

    let mut broken = Vec::new();
    for name in libraries {
        let mut check = command::new(&tool);
        // Claiming a minor release forbids every break, whatever the version numbers say.
        check.args(["semver-checks", "--release-type=minor"]);
        check.arg("--baseline-rustdoc").arg(old.path().join(json_file(name)));
        check.arg("--current-rustdoc").arg(new.path().join(json_file(name)));
        broken.extend(command::run(&mut check).await.err().map(|error| format!("{name}: {error}")));
    }
    ensure!(broken.is_empty(), "the comparison with {RELEASED} failed for\n{}", broken.join("\n"));
    Ok(())
}

/// Returns a folder with the JSON of each library in the workspace that `cargo` runs in.
async fn document(mut cargo: Command, libraries: &[&str]) -> Result<Scratch> {
    let (target, folder) = (cargo::target_folder()?, Scratch::new()?);
    cargo.env("RUSTDOC", command::root().join("crates/xtask/rustdoc-json"));
    cargo.env("RUSTDOCFLAGS", RUSTDOC_FLAGS).env("CARGO_TARGET_DIR", &target);
    // Naming packages would change the dependencies' features, and so build them again.
    command::run(cargo.args(["doc", "--workspace", "--lib", "--no-deps", "--locked"])).await?;
    for file in libraries.iter().copied().map(json_file) {
        move_file(&target.join("doc").join(&file), &folder.path().join(&file))
            .with_context(|| format!("rustdoc has not written {file}"))?;
    }
    Ok(folder)
}

fn json_file(library: &str) -> String {
    format!("{}.json", library.replace('-', "_"))
}

/// Both trees write to the same place, so a file that stayed there could pass for the other's.
fn move_file(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::copy(from, to)?;
    fs::remove_file(from)
}
