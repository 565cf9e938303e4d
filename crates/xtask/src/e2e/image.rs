//! Container images of `cluster-manager`: as it is now, and as it was released.

use std::{
    env::consts::{ARCH, OS},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use testkit::Scratch;

use crate::{
    cargo, command,
    released::{self, RELEASED},
};

/// One version of the product, ready to be installed.
pub(super) struct Build {
    pub(super) tag: &'static str,
    pub(super) chart: PathBuf,
    /// A `cluster-manager` that runs on this machine.
    pub(super) program: PathBuf,
    _context: Scratch,
}

impl Build {
    /// `program` is this machine's own build, which is used where the image's does not run.
    pub(super) async fn current(program: &Path) -> Result<Self> {
        Self::of(&command::root(), "e2e", program).await
    }

    /// Its source and its build are kept in the target folder, so it is compiled once.
    pub(super) async fn released(program: &Path) -> Result<Self> {
        Self::of(&released::source().await?, RELEASED, program).await
    }

    async fn of(source: &Path, tag: &'static str, program: &Path) -> Result<Self> {
        let (context, mut docker) = (Scratch::new()?, command::new("docker"));
        docker.env("DOCKER_BUILDKIT", "1").args([
            "build",
            "--tag",
            &format!("cluster-manager:{tag}"),
        ]);
        let program = if OS == "linux" {
            let folder = context.path().join(if ARCH == "aarch64" { "arm64" } else { "amd64" });
            fs::create_dir(&folder)?;
            fs::copy(
                build_static(source, "cluster-manager", "cluster-manager").await?,
                folder.join("cluster-manager"),
            )?;
            fs::copy(source.join("LICENSE"), context.path().join("LICENSE"))?;
            docker.args(["--file=Dockerfile", "--build-arg=BINARY=prebuilt"]).arg(context.path());
            folder.join("cluster-manager")
        } else {
            // Only the container engine has a compiler for Linux.
            docker.arg(source);
            program.to_owned()
        };
        command::run(&mut docker).await.context("cannot build the image; --kind needs Docker")?;
        Ok(Self { tag, chart: source.join("deploy/chart"), program, _context: context })
    }

    pub(super) fn image(&self) -> String {
        format!("cluster-manager:{}", self.tag)
    }
}

/// Only the last step is told to link statically, so the libraries' builds are used again.
pub(super) async fn build_static(source: &Path, package: &str, program: &str) -> Result<PathBuf> {
    let mut cargo = cargo::command();
    cargo.current_dir(source).env("CARGO_TARGET_DIR", source.join("target"));
    cargo.args(["rustc", "--locked", "--package", package, "--bin", program]);
    cargo::built_by(program, &mut cargo, &["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"])
        .await
}
