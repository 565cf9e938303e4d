//! The envtest bundle that the Kubernetes project publishes: etcd, kube-apiserver and kubectl.

use std::{
    collections::BTreeMap,
    env::consts,
    fs,
    io::{Read, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use serde::Deserialize;
use sha2::{Digest, Sha512};

pub(super) const INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";
pub(super) const VERSION: &str = "v1.34.1";
const MAX_DOWNLOAD: u64 = 512 << 20;

#[derive(Deserialize)]
struct Index {
    releases: BTreeMap<String, BTreeMap<String, Archive>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    hash: String,
    self_link: String,
}

pub(super) fn name() -> String {
    let os = match consts::OS {
        "macos" => "darwin",
        other => other,
    };
    let arch = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("envtest-{VERSION}-{os}-{arch}")
}

pub(super) fn install(index_url: &str, folder: &Path) -> Result<()> {
    let index: Index =
        serde_saphyr::from_slice(&download(index_url)?).context("malformed release index")?;
    let file = format!("{}.tar.gz", name());
    let archive = index.releases.get(VERSION).and_then(|release| release.get(&file));
    let archive = archive.with_context(|| format!("{index_url} does not list {file}"))?;

    // Past the test harness's capture, since the first test would otherwise seem to hang.
    let _ = writeln!(std::io::stderr(), "downloading {}", archive.self_link);
    let bytes = download(&archive.self_link)?;
    let sum = sha512(&bytes);
    ensure!(
        sum.eq_ignore_ascii_case(&archive.hash),
        "the SHA-512 of {file} is {sum}, not {}",
        archive.hash
    );

    fs::create_dir_all(folder)?;
    for entry in tar::Archive::new(GzDecoder::new(&bytes[..])).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(name) = path.file_name().filter(|_| entry.header().entry_type().is_file()) {
            entry.unpack(folder.join(name))?;
        }
    }
    Ok(())
}

pub(super) fn sha512(bytes: &[u8]) -> String {
    Sha512::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn download(url: &str) -> Result<Vec<u8>> {
    let mut config = ureq::Agent::config_builder()
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(900)));
    if url.starts_with("http://127.0.0.1:") {
        config = config.proxy(None);
    }
    let failed = || format!("cannot download {url}");
    let response = config.build().new_agent().get(url).call().with_context(failed)?;
    let mut bytes = Vec::new();
    response
        .into_body()
        .into_reader()
        .take(MAX_DOWNLOAD)
        .read_to_end(&mut bytes)
        .with_context(failed)?;
    Ok(bytes)
}
