use std::{fs, path::Path};

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::{LabelSelector, Reason};

/// A file as kubectl writes it. Each context has a server and a token named after it.
fn text(contexts: &[&str]) -> String {
    let list = |item: fn(usize, &str) -> String| -> String {
        contexts.iter().enumerate().map(|(index, name)| item(index, name)).collect()
    };
    format!(
        "apiVersion: v1\nclusters:\n{}contexts:\n{}current-context: \"\"\nkind: Config\nusers:\n{}",
        list(|index, _| format!(
            "- cluster:\n    server: https://127.0.0.1:1/{index}\n  name: c{index}\n"
        )),
        list(|index, name| format!(
            "- context:\n    cluster: c{index}\n    user: u{index}\n  name: {name:?}\n"
        )),
        list(|index, _| format!("- name: u{index}\n  user:\n    token: t{index}\n")),
    )
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }
}

/// A scanner, and what a registry would have heard from it.
struct Fleet {
    scanner: Scanner,
    findings: Findings,
}

impl Fleet {
    fn of(kubeconfigs: Kubeconfigs) -> Self {
        let mut scanner = Scanner::new(kubeconfigs);
        Self { findings: scanner.scan().unwrap(), scanner }
    }

    /// One look notices a change, and the next reads it.
    fn settle(&mut self) -> &Self {
        for _ in 0..2 {
            if let Some(findings) = self.scanner.scan() {
                self.findings = findings;
            }
        }
        self
    }

    fn names(&self) -> Vec<&str> {
        self.findings.candidates.iter().map(|candidate| candidate.name.as_str()).collect()
    }

    #[track_caller]
    fn problem(&self) -> &str {
        assert_eq!(self.findings.problems.len(), 1, "{:?}", self.findings.problems);
        self.findings.problems[0].message()
    }

    #[track_caller]
    fn assert_clean(&self, names: &[&str]) {
        assert_eq!(self.names(), names);
        assert_eq!(self.findings.problems, []);
    }
}

#[test]
fn members_are_named_after_contexts_names_or_stems() {
    let folder = Folder::new();
    let plain =
        folder.write("plain", text(&["arn:aws:eks:eu-west-1:1:cluster/shop", "admin@kind"]));
    folder.write("fleet/edge-1.yaml", text(&["default"]));
    folder.write("fleet/lab.kubeconfig", text(&["a", "b"]));
    let one = folder.write("one", text(&["default"]));
    let kubeconfigs = Kubeconfigs::new()
        .path(&plain)
        .path(folder.path().join("fleet"))
        .named("eu", one)
        .named("us", plain);
    Fleet::of(kubeconfigs).assert_clean(&[
        "admin-kind",
        "arn-aws-eks-eu-west-1-1-cluster-shop",
        "edge-1",
        "eu",
        "lab.a",
        "lab.b",
        "us.admin-kind",
        "us.arn-aws-eks-eu-west-1-1-cluster-shop",
    ]);
}

#[test]
fn names_that_are_too_long_or_have_no_ascii_stay_apart() {
    let long = |end| Member::name_for(&format!("{}{end}", "a".repeat(63)));
    assert_eq!(long(""), "a".repeat(63));
    assert_eq!(long("1").len(), 63);
    assert_ne!(long("1"), long("2"));
    assert_ne!(Member::name_for("生产"), Member::name_for("测试"));
    assert_eq!(Member::name_for(""), "cluster-2d068005");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_name_is_a_label_value(wanted in "[a-b._/é -]{0,90}") {
        let name = Member::name_for(&wanted);
        prop_assert!(!name.is_empty());
        let selector = format!("name={name}");
        prop_assert!(selector.parse::<LabelSelector>().is_ok(), "{}", name);
    }
}

#[test]
fn globs_choose_contexts_without_changing_names() {
    let folder = Folder::new();
    let file = folder.write("config", text(&["prod/eu", "test", "lab[1]"]));
    let choose = |globs: &[&str]| {
        let all = Kubeconfigs::new().named("x", &file);
        Fleet::of(globs.iter().try_fold(all, |all, glob| all.contexts(glob)).unwrap())
    };
    choose(&["prod*"]).assert_clean(&["x.prod-eu"]);
    choose(&["lab[1]", "t?st"]).assert_clean(&["x.lab-1", "x.test"]);

    let fleet = choose(&["test", "stage-*"]);
    assert_eq!(fleet.names(), ["x.test"]);
    assert_eq!(
        fleet.problem(),
        r#"no context matches "stage-*"; there are "lab[1]", "prod/eu", "test""#
    );
    assert_eq!(Kubeconfigs::new().contexts("a[").unwrap_err().reason(), Reason::InvalidInput);
}

#[test]
fn a_clash_names_both_origins_and_the_member_keeps_its_name() {
    let folder = Folder::new();
    let (first, second) = (folder.write("a", text(&["x"])), folder.write("b", text(&["default"])));
    let mut fleet = Fleet::of(Kubeconfigs::new().path(&first).path(&second).path(&second));
    fleet.assert_clean(&["default", "x"]);

    folder.write("a", text(&["default"]));
    let problem = fleet.settle().problem();
    assert!(
        problem.starts_with(&format!("context \"default\" of {} is left out", first.display())),
        "{problem}"
    );
    assert!(
        problem.contains(second.to_str().unwrap()) && problem.contains("NAME=FILE"),
        "{problem}"
    );

    folder.write("b", text(&["y"]));
    fleet.settle().assert_clean(&["default", "y"]);
}

#[test]
fn a_directory_is_followed_and_its_other_files_are_passed_over() {
    let folder = Folder::new();
    let mut fleet = Fleet::of(Kubeconfigs::new().path(folder.path().join("fleet")));
    assert!(fleet.problem().starts_with("cannot read"));

    folder.write("fleet/ca.crt", "-----BEGIN CERTIFICATE-----");
    folder.write("fleet/token", "secret");
    for leftover in [".hidden", "eu.yaml~", "eu.yaml.bak", "cache/eu.yaml"] {
        folder.write(&format!("fleet/{leftover}"), text(&["x"]));
    }
    assert!(fleet.settle().problem().ends_with("holds no kubeconfig"));

    let (eu, _) =
        (folder.write("fleet/eu.yaml", text(&["x"])), folder.write("fleet/us", text(&["x"])));
    fleet.settle().assert_clean(&["eu", "us"]);
    fs::remove_file(eu).unwrap();
    fleet.settle().assert_clean(&["us"]);

    folder.write("fleet/broken.yaml", "{");
    assert!(fleet.settle().problem().contains("broken.yaml"));
    fs::remove_dir_all(folder.path().join("fleet")).unwrap();
    assert_eq!(fleet.settle().names(), ["us"]);
}

#[test]
fn no_prefix_of_a_file_takes_a_member_away() {
    let (folder, whole) = (Folder::new(), text(&["eu", "us"]));
    let mut fleet = Fleet::of(Kubeconfigs::new().named("x", folder.write("config", &whole)));
    let good = fleet.findings.clone();
    // From here on the cut is inside a user, which only a server can tell from a whole one.
    let users = whole.find("- name: u0").unwrap();
    for length in 0..whole.len() {
        folder.write("config", &whole[..length]);
        let (names, prefix) = (fleet.settle().names(), &whole[..length]);
        assert!(names.contains(&"x.eu") && names.contains(&"x.us"), "{names:?} from {prefix}");
        if length <= users {
            assert!(
                good.candidates
                    .iter()
                    .all(|candidate| fleet.findings.candidates.contains(candidate)),
                "{prefix}"
            );
            assert_ne!(fleet.findings.problems, [], "{prefix}");
        }
        folder.write("config", &whole);
        assert_eq!(fleet.settle().findings, good);
    }
}

#[test]
fn a_file_is_not_read_while_it_keeps_changing() {
    let folder = Folder::new();
    let mut fleet =
        Fleet::of(Kubeconfigs::new().path(folder.write("config", text(&["a", "b", "c"]))));
    for contexts in [&["a"][..], &["a", "b"]] {
        folder.write("config", text(contexts));
        assert_eq!(fleet.scanner.scan(), None);
        assert!(fleet.scanner.is_settling());
    }
    fleet.settle().assert_clean(&["a", "b"]);
}

#[test]
fn a_missing_or_oversized_file_keeps_its_members() {
    let folder = Folder::new();
    let file = folder.write("config", text(&["eu"]));
    let mut fleet = Fleet::of(Kubeconfigs::new().path(&file));
    fs::File::create(&file).unwrap().set_len(17 << 20).unwrap();
    assert!(fleet.settle().problem().contains("16 MiB"));
    fs::remove_file(&file).unwrap();
    assert!(fleet.settle().problem().ends_with("its last good content stays in use"));
    assert_eq!(fleet.names(), ["eu"]);
}

#[test]
fn deleting_the_last_context_removes_its_member() {
    let by_kubectl = "apiVersion: v1\nclusters: null\ncontexts: null\nkind: Config\nusers: null\n";
    let by_kind = "apiVersion: v1\nkind: Config\npreferences: {}\n";
    for emptied in [by_kubectl, by_kind] {
        let folder = Folder::new();
        let mut fleet = Fleet::of(Kubeconfigs::new().path(folder.write("config", text(&["eu"]))));
        folder.write("config", emptied);
        assert!(fleet.settle().problem().ends_with("has no contexts"));
        assert_eq!(fleet.findings.candidates, []);
    }
}

#[test]
fn a_list_merges_around_missing_and_broken_files() {
    let folder = Folder::new();
    let paths = ["missing", "broken", "a", "b"].map(|name| folder.path().join(name));
    let mut fleet = Fleet::of(Kubeconfigs::new().merged(&paths));
    assert!(fleet.problem().starts_with("found no kubeconfig with a context in"));

    folder.write("broken", "{");
    folder.write("a", text(&["eu"]));
    folder.write("b", text(&["eu", "us"]));
    assert!(fleet.settle().problem().contains("broken"));
    assert_eq!(fleet.names(), ["eu", "us"]);
    assert!(fleet.findings.candidates[0].origin.ends_with("/a"));

    fs::remove_file(&paths[1]).unwrap();
    fs::remove_file(&paths[3]).unwrap();
    fleet.settle().assert_clean(&["eu"]);
}

#[test]
fn a_new_namespace_alone_is_a_change() {
    let (folder, before) = (Folder::new(), text(&["eu"]));
    let mut fleet = Fleet::of(Kubeconfigs::new().path(folder.write("config", &before)));
    folder.write("config", before.replace("user: u0", "user: u0\n    namespace: shop"));
    assert_eq!(fleet.settle().findings.candidates[0].namespace.as_deref(), Some("shop"));
}

#[cfg(unix)]
#[test]
fn a_pipe_is_read_once() {
    use std::{io::Write, os::fd::AsRawFd};

    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(text(&["eu"]).as_bytes()).unwrap();
    drop(writer);
    let mut fleet = Fleet::of(Kubeconfigs::new().path(format!("/dev/fd/{}", reader.as_raw_fd())));
    fleet.settle().assert_clean(&["eu"]);
}
