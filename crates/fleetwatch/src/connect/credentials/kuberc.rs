//! The exec plugins that the user's kuberc allows. All of this blocks.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_saphyr::DuplicateKeyPolicy;

use crate::{
    Error,
    connect::{invalid, text::read_limited, yaml},
};

const GROUP: &str = "kubectl.config.k8s.io";
const MAX_DOCUMENTS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preference {
    api_version: Option<String>,
    kind: Option<String>,
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Allowed>>,
}

#[derive(Deserialize)]
struct Allowed {
    command: Option<String>,
    /// The earlier name of the same field.
    name: Option<String>,
}

/// The program to run for `command`, unless kuberc forbids it.
///
/// As in kubectl, it is looked up on this process's `PATH`. A kubeconfig that sets another `PATH`
/// for its plugin can therefore not replace a program that is allowed.
pub(super) fn admit(command: &Path) -> Result<PathBuf, Error> {
    let found = which::which(command).ok();
    if let Some((file, is_named)) = location() {
        let refuse = |fault| {
            let (command, file) = (command.display(), file.display());
            invalid(format!("the kuberc {file} does not allow the exec plugin {command}: {fault}"))
        };
        match read(&file, is_named) {
            Ok(preference) => preference.admit(found.as_deref()).map_err(refuse)?,
            Err(fault) if is_named => return Err(refuse(&fault)),
            Err(fault) => {
                tracing::warn!(file = %file.display(), %fault, "ignoring a kuberc that cannot be read")
            }
        }
    }
    Ok(found.unwrap_or_else(|| command.into()))
}

/// The file, and whether the user named it.
fn location() -> Option<(PathBuf, bool)> {
    if env::var("KUBECTL_KUBERC").is_ok_and(|gate| gate.eq_ignore_ascii_case("false")) {
        return None;
    }
    match env::var_os("KUBERC").filter(|named| !named.is_empty()) {
        Some(named) if named == "off" => None,
        Some(named) => Some((named.into(), true)),
        None => Some((env::home_dir()?.join(".kube").join("kuberc"), false)),
    }
}

/// The first document that is a `Preference`.
fn read(file: &Path, is_named: bool) -> Result<Preference, String> {
    let bytes = match read_limited(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !is_named => Vec::new(),
        read => read.map_err(|error| format!("it cannot be read: {error}"))?,
    };
    let mut first_fault = None;
    for document in
        yaml::documents::<Preference>(&bytes, DuplicateKeyPolicy::LastWins, MAX_DOCUMENTS)
    {
        let fault = match document {
            Ok(preference) => match preference.version() {
                // This version has no policy, and kubectl ignores fields that it does not know.
                Some("v1alpha1") => return Ok(Preference::default()),
                Some(_) => return Ok(preference),
                None => format!("it is not a Preference of {GROUP}/v1beta1"),
            },
            Err(fault) => fault,
        };
        first_fault.get_or_insert(fault);
    }
    first_fault.map_or_else(|| Ok(Preference::default()), Err)
}

impl Preference {
    /// `None` for a document of another kind.
    fn version(&self) -> Option<&str> {
        let (group, version) = self.api_version.as_ref()?.split_once('/')?;
        (group == GROUP && self.kind.as_ref()? == "Preference").then_some(version)
    }

    /// `program` is `None` if it was not found.
    fn admit(&self, program: Option<&Path>) -> Result<(), &'static str> {
        let policy = self.credential_plugin_policy.as_deref().unwrap_or_default();
        match (policy, self.credential_plugin_allowlist.as_deref()) {
            ("DenyAll", _) => Err("its credentialPluginPolicy is DenyAll"),
            ("" | "AllowAll", None) => Ok(()),
            ("" | "AllowAll", Some(_)) => {
                Err("its credentialPluginAllowlist needs credentialPluginPolicy: Allowlist")
            }
            ("Allowlist", None | Some([])) => {
                Err("the policy Allowlist needs a credentialPluginAllowlist")
            }
            ("Allowlist", Some(list)) => {
                let commands: Vec<_> =
                    list.iter().map(Allowed::command).collect::<Result<_, _>>()?;
                let program =
                    program.ok_or("the plugin was not found; install it, or put it on PATH")?;
                let is_listed = commands
                    .iter()
                    .any(|listed| which::which(listed).is_ok_and(|path| path == program));
                is_listed.then_some(()).ok_or("the plugin is not in the credentialPluginAllowlist")
            }
            _ => Err("its credentialPluginPolicy must be AllowAll, DenyAll or Allowlist"),
        }
    }
}

impl Allowed {
    fn command(&self) -> Result<&str, &'static str> {
        match [&self.command, &self.name].map(|field| field.as_deref().unwrap_or_default()) {
            ["", ""] => Err("an entry of its credentialPluginAllowlist has no command"),
            [command, ""] | ["", command] => Ok(command),
            [command, name] if command == name => Ok(command),
            _ => Err("an entry of its credentialPluginAllowlist has a command and another name"),
        }
    }
}
