use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use flate2::{Compression, write::GzEncoder};

use super::*;
use crate::{Port, Scratch};

const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];

fn finder(scratch: &Scratch, path: &[&str], bundle_index: String) -> Finder {
    let path = path.iter().map(|folder| scratch.path().join(folder)).collect();
    Finder { version: None, assets: None, path, cache: scratch.path().join("cache"), bundle_index }
}

fn dead_url(port: &Port) -> String {
    format!("http://{}/index", port.address())
}

/// Writes through a shell: a file that this process had open might be held by a concurrent fork, and be unrunnable.
fn script(scratch: &Scratch, name: &str, body: &str) -> PathBuf {
    let path = scratch.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    assert!(
        Command::new("sh").args(["-c", write]).arg(&path).arg(body).status().unwrap().success()
    );
    path
}

/// Serves the index and then the bundle, once each, and returns the index's URL.
fn serve_bundle(corrupt: bool) -> String {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for program in PROGRAMS {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(program.len() as u64);
        archive
            .append_data(
                &mut header,
                format!("controller-tools/envtest/{program}"),
                program.as_bytes(),
            )
            .unwrap();
    }
    let mut archive = archive.into_inner().unwrap().finish().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (version, name, hash) = (bundle::VERSION, bundle::name(), bundle::sha512(&archive));
    let index = format!(
        "releases:\n  {version}:\n    {name}.tar.gz:\n      hash: {hash}\n      selfLink: {url}/bundle\n"
    );
    if corrupt {
        archive.push(0);
    }
    thread::spawn(move || {
        for body in [index.into_bytes(), archive] {
            let mut stream = listener.accept().unwrap().0;
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    format!("{url}/index")
}

#[test]
fn parallel_callers_download_the_bundle_once() {
    let scratch = Scratch::new().unwrap();
    let finder = finder(&scratch, &[], serve_bundle(false));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert_eq!(
                    fs::read(finder.binaries().unwrap().apiserver).unwrap(),
                    b"kube-apiserver"
                )
            });
        }
    });
}

#[test]
fn a_bundle_with_the_wrong_sum_is_refused_and_not_cached() {
    let scratch = Scratch::new().unwrap();
    let error = finder(&scratch, &[], serve_bundle(true)).binaries().unwrap_err();
    assert!(format!("{error:#}").contains("the SHA-512 of envtest-"), "{error:#}");
    assert!(!scratch.path().join("cache").join(bundle::name()).exists());
    finder(&scratch, &[], serve_bundle(false)).binaries().unwrap();
}

#[test]
fn assets_win_over_path_and_must_be_complete() {
    let (scratch, port) = (Scratch::new().unwrap(), Port::reserve().unwrap());
    for program in PROGRAMS {
        script(&scratch, &format!("bin/{program}"), "");
    }
    let mut finder = finder(&scratch, &["bin"], dead_url(&port));
    assert_eq!(finder.binaries().unwrap().etcd, scratch.path().join("bin/etcd"));
    finder.assets = Some(scratch.path().into());
    assert!(format!("{:#}", finder.binaries().unwrap_err()).contains("has no etcd"));
}

#[test]
fn a_version_that_is_asked_for_is_never_replaced_by_another() {
    let (scratch, port) = (Scratch::new().unwrap(), Port::reserve().unwrap());
    for program in PROGRAMS {
        script(&scratch, &format!("bin/{program}"), "");
    }
    let mut finder = finder(&scratch, &["bin"], dead_url(&port));
    finder.assets = Some(scratch.path().join("bin"));
    finder.version = Some("1.30".into());
    script(&scratch, "bin/mamba", r#"echo "$@" >&2; exit 1"#);
    let error = format!("{:#}", finder.binaries().unwrap_err());
    assert!(error.contains("kubernetes-server=1.30 kubernetes-client=1.30"), "{error}");
}

#[test]
fn an_old_kubectl_on_path_is_passed_over() {
    let (scratch, port) = (Scratch::new().unwrap(), Port::reserve().unwrap());
    script(&scratch, "old/kubectl", "echo Client Version: v1.20.2");
    script(&scratch, "server/etcd", "");
    script(&scratch, "server/kube-apiserver", "echo Kubernetes v1.34.3");
    let finder = finder(&scratch, &["old", "server", "new"], dead_url(&port));
    assert!(finder.binaries().unwrap_err().to_string().contains("put them on PATH"));
    let new = script(&scratch, "new/kubectl", "echo Client Version: v1.33.0");
    assert_eq!(finder.binaries().unwrap().kubectl, new);
}

#[test]
fn a_failed_conda_install_is_reported_and_redone() {
    let (scratch, port) = (Scratch::new().unwrap(), Port::reserve().unwrap());
    let finder = finder(&scratch, &["bin"], dead_url(&port));
    let prefix = r#"until [ "$1" = --prefix ]; do shift; done; mkdir "$2" "$2/bin" || exit"#;
    script(&scratch, "bin/mamba", &format!("{prefix}; echo disk full >&2; exit 1"));
    assert!(
        format!("{:#}", finder.tool("helm", "kubernetes-helm=3").unwrap_err())
            .contains("disk full")
    );
    script(
        &scratch,
        "bin/mamba",
        &format!(r#"{prefix}; echo "$3" > "$2/bin/helm"; chmod +x "$2/bin/helm""#),
    );
    assert_eq!(
        fs::read(finder.tool("helm", "kubernetes-helm=3").unwrap()).unwrap(),
        b"kubernetes-helm=3\n"
    );
}

#[test]
fn an_exact_tool_on_the_path_is_used_only_at_its_version_or_for_lack_of_another() {
    let (scratch, port) = (Scratch::new().unwrap(), Port::reserve().unwrap());
    let preinstalled = script(&scratch, "usr/kind", "echo kind v0.40.0 go1.26");
    let install =
        r#"until [ "$1" = --prefix ]; do shift; done; mkdir -p "$2/bin"; cp "$0" "$2/bin/kind""#;
    script(&scratch, "conda/micromamba", install);
    let find = |path: &[&str], package| {
        finder(&scratch, path, dead_url(&port)).exact_tool("kind", package).unwrap()
    };
    assert_eq!(find(&["usr", "conda"], "kind=0.40.0"), preinstalled);
    assert_eq!(find(&["usr"], "kind=0.31.0"), preinstalled);
    assert!(find(&["usr", "conda"], "kind=0.31.0").starts_with(scratch.path().join("cache")));
}
