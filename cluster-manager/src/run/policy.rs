//! What the hub's objects may ask for.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fleetwatch::{Error, ExecPolicy, Trust};
use fleetwatch_hub::AccessProviders;

use crate::planner::Policy;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Policy")]
pub(super) struct Args {
    /// An API group that targets may watch; the core group is "" or core. Repeatable [default: all]
    #[arg(long = "allow-group", value_name = "GROUP", value_parser = group)]
    allow_groups: Vec<String>,
    /// Let a target name Secrets. Wildcards never include them
    #[arg(long)]
    allow_secrets: bool,
    /// A file that lists the exec plugins that kubeconfigs from the hub may run [default: none]
    #[arg(long, value_name = "FILE")]
    exec_policy: Option<PathBuf>,
    /// A file that names the plugins of ClusterProfiles' access providers; --exec-policy still applies
    #[arg(long, value_name = "FILE")]
    clusterprofile_provider_file: Option<PathBuf>,
}

impl Args {
    pub(super) fn policy(&self) -> Policy {
        Policy { groups: self.allow_groups.iter().cloned().collect(), secrets: self.allow_secrets }
    }

    pub(super) fn trust(&self) -> Result<Trust> {
        let policy = load("--exec-policy", self.exec_policy.as_deref(), ExecPolicy::parse)?;
        Ok(policy.map_or_else(Trust::untrusted, Trust::with_exec_policy))
    }

    pub(super) fn access_providers(&self) -> Result<AccessProviders> {
        let file = self.clusterprofile_provider_file.as_deref();
        load("--clusterprofile-provider-file", file, AccessProviders::parse)
            .map(Option::unwrap_or_default)
    }
}

fn load<T>(
    flag: &str,
    file: Option<&Path>,
    parse: fn(&[u8]) -> Result<T, Error>,
) -> Result<Option<T>> {
    let Some(file) = file else { return Ok(None) };
    let read = || anyhow::Ok(parse(&fs::read(file)?)?);
    read().map(Some).with_context(|| format!("cannot use {flag} {}", file.display()))
}

fn group(name: &str) -> Result<String, &'static str> {
    let is_allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b);
    match name {
        "core" => Ok(String::new()),
        _ if name.bytes().all(is_allowed) => Ok(name.to_owned()),
        _ => Err("name one group, such as apps, without a version; repeat the flag for more"),
    }
}
