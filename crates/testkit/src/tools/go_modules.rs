//! kube-apiserver, kubectl and etcd, built from their Go modules.

use std::{fs, io::Write, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, de::DeserializeOwned};

const KUBERNETES: &str = "k8s.io/kubernetes";

/// etcd publishes no package that is a program. Its version is the one that Kubernetes requires.
const ETCD: &str = r#"package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
"#;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Download {
    version: String,
    go_mod: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GoMod {
    replace: Vec<Replacement>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Replacement {
    old: Module,
    new: Module,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Module {
    path: String,
}

/// Builds the three programs into `folder/bin`. `version` is such as `1.37.2`, or `1.37` for its
/// latest patch.
pub(super) fn build(go: &Path, version: &str, folder: &Path) -> Result<()> {
    // Past the test harness's capture, since the first test would otherwise seem to hang.
    let _ = writeln!(std::io::stderr(), "building Kubernetes {version}, which takes ten minutes");
    fs::create_dir_all(folder.join("etcd"))?;
    fs::write(folder.join("etcd/main.go"), ETCD)?;
    let go = Go { program: go, folder };
    go.run(["mod", "init", "kubernetes"])?;
    let query = format!("{KUBERNETES}@v{version}");
    let Download { version, go_mod } = go.json(["mod", "download", "-json", &query])?;

    // Kubernetes takes its own libraries from folders that are not in its module. Each of them is
    // published as a module too, as v0.37.2 for v1.37.2.
    let GoMod { replace } = go.json(["mod", "edit", "-json", &go_mod])?;
    let published = version.replacen("v1.", "v0.", 1);
    let libraries = replace.iter().filter(|own| own.new.path.starts_with("./staging/"));
    let edits = libraries.map(|own| format!("-replace={0}={0}@{published}", own.old.path));
    let edits: Vec<_> = edits.chain([format!("-require={KUBERNETES}@{version}")]).collect();
    go.run(["mod", "edit"].into_iter().chain(edits.iter().map(String::as_str)))?;

    let minor = version.split('.').nth(1).context("the version has no minor number")?;
    let stamps = [("gitVersion", &*version), ("gitMajor", "1"), ("gitMinor", minor)];
    let stamps =
        stamps.map(|(name, value)| format!("-X k8s.io/component-base/version.{name}={value}"));
    let flags = format!("-ldflags=-s -w {}", stamps.join(" "));
    let [server, client] =
        ["kube-apiserver", "kubectl"].map(|name| format!("{KUBERNETES}/cmd/{name}"));
    let build = ["build", "-mod=mod", "-trimpath", "-buildvcs=false", &flags, "-o", "bin/"];
    go.run(build.into_iter().chain([&*server, &*client, "./etcd"])).map(drop)
}

struct Go<'a> {
    program: &'a Path,
    folder: &'a Path,
}

impl Go<'_> {
    fn run<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Result<Vec<u8>> {
        let mut go = Command::new(self.program);
        go.args(args).current_dir(self.folder).envs([("CGO_ENABLED", "0"), ("GOWORK", "off")]);
        let output = go.output().context("cannot run go")?;
        // With -json, go reports a failure on stdout.
        let [out, errors] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        ensure!(output.status.success(), "go failed: {errors}{out}");
        Ok(output.stdout)
    }

    fn json<'a, T: DeserializeOwned>(&self, args: impl IntoIterator<Item = &'a str>) -> Result<T> {
        Ok(serde_json::from_slice(&self.run(args)?)?)
    }
}
