//! `cargo xtask generate`: the chart's CRDs from the Rust types, and the plain manifests from the chart.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use testkit::tools::KUBERNETES_VERSION;

use crate::command::{self, HELM};

const NOTICE: &str = "# Written by `cargo xtask generate`. Do not edit.\n";

/// Everything in these is generated.
const CRDS: &str = "deploy/chart/crds";
const MANIFESTS: &str = "deploy/kustomize";

const NAMESPACE: &str = "---
apiVersion: v1
kind: Namespace
metadata:
  name: fleetwatch-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Change nothing, and fail if anything is out of date
    #[arg(long)]
    check: bool,
}

/// The content of one folder, by file name.
type Files = BTreeMap<String, String>;

pub(crate) async fn run(args: &Args) -> Result<()> {
    check_version()?;
    let crds = crds()?;
    let mut manifests = render_chart().await?;
    manifests.insert("namespace.yaml".into(), NAMESPACE.into());
    manifests.insert("crds.yaml".into(), crds.values().map(String::as_str).collect());
    let resources: String = manifests.keys().map(|name| format!("- {name}\n")).collect();
    let header = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization";
    manifests.insert("kustomization.yaml".into(), format!("{header}\nresources:\n{resources}"));

    let changes = [changes(CRDS, crds)?, changes(MANIFESTS, manifests)?].concat();
    let paths: Vec<_> = changes.iter().map(|(path, _)| path).collect();
    ensure!(
        !args.check || changes.is_empty(),
        "{paths:?} are out of date; run `cargo xtask generate`"
    );
    for (path, content) in changes {
        let file = command::root().join(&path);
        let done = content.map_or_else(|| fs::remove_file(&file), |text| fs::write(&file, text));
        done.with_context(|| format!("cannot update {}", path.display()))?;
        eprintln!("updated {}", path.display());
    }
    Ok(())
}

fn check_version() -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Chart {
        app_version: String,
    }
    let file = "deploy/chart/Chart.yaml";
    let chart: Chart = serde_saphyr::from_slice(&fs::read(command::root().join(file))?)?;
    let version = env!("CARGO_PKG_VERSION");
    ensure!(chart.app_version == version, "set appVersion to {version} in {file}");
    Ok(())
}

fn crds() -> Result<Files> {
    let mut files = Files::new();
    for crd in fleetwatch_hub::crds() {
        let yaml = serde_saphyr::to_string(&crd)?;
        files.insert(format!("{}.yaml", crd.spec.names.plural), format!("---\n{yaml}"));
    }
    Ok(files)
}

/// A file for each template, with the default values.
async fn render_chart() -> Result<Files> {
    let mut helm = HELM.command().await?;
    helm.args(["template", "fleetwatch", "deploy/chart", "--namespace=fleetwatch-system"]);
    let rendered = command::output(helm.args(["--kube-version", KUBERNETES_VERSION])).await?;
    let mut files = Files::new();
    for document in rendered.split("---\n# Source: fleetwatch/templates/").skip(1) {
        let (template, body) = document.split_once('\n').context("helm wrote an empty document")?;
        *files.entry(template.to_owned()).or_default() += &format!("---\n{}\n", body.trim());
    }
    ensure!(!files.is_empty(), "helm's output names no template");
    Ok(files)
}

/// The files of `folder` that differ, each with its new content, or `None` if it should go.
fn changes(folder: &str, wanted: Files) -> Result<Vec<(PathBuf, Option<String>)>> {
    let (root, folder) = (command::root(), PathBuf::from(folder));
    fs::create_dir_all(root.join(&folder))?;
    let mut changes = Vec::new();
    for entry in fs::read_dir(root.join(&folder))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".yaml") && !wanted.contains_key(&name) {
            changes.push((folder.join(name), None));
        }
    }
    for (name, body) in wanted {
        let (path, content) = (folder.join(name), Some(format!("{NOTICE}{body}")));
        if fs::read_to_string(root.join(&path)).ok() != content {
            changes.push((path, content));
        }
    }
    Ok(changes)
}
