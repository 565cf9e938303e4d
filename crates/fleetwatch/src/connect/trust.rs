//! What a kubeconfig may make this machine do.

use std::{path::Path, sync::Arc};

use serde::{Deserialize, Deserializer};
use serde_saphyr::DuplicateKeyPolicy;

use super::{
    address::Address,
    profile::{Authority, Exec, Profile},
    yaml,
};
use crate::Error;

/// How far the author of a kubeconfig is trusted.
///
/// A kubeconfig can run any command, and send any local file to a server as its token. That is as
/// it should be for the user's own files, and dangerous for one that came out of a Secret.
///
/// ```
/// use fleetwatch::{Connection, Reason, Trust};
///
/// let kubeconfig = b"
/// clusters: [{name: eu, cluster: {server: 'https://eu.example.com'}}]
/// users: [{name: me, user: {tokenFile: token}}]
/// contexts: [{name: eu, context: {cluster: eu, user: me}}]
/// ";
/// let read = |trust| Connection::from_kubeconfig(kubeconfig, None, &trust);
/// assert!(read(Trust::local()).is_ok());
/// assert_eq!(read(Trust::untrusted()).unwrap_err().reason(), Reason::InvalidKubeconfig);
/// ```
///
/// Trust limits what is read and run on this machine. It does not limit which server or proxy a
/// kubeconfig with inline credentials makes it connect to.
#[derive(Clone, Debug)]
pub struct Trust(Level);

#[derive(Clone, Debug)]
enum Level {
    Untrusted,
    Plugins(ExecPolicy),
    Local,
}

/// The exec plugins that an untrusted kubeconfig may run.
///
/// ```
/// use fleetwatch::{ExecPolicy, Trust};
///
/// let policy = ExecPolicy::parse(br#"
/// plugins:
/// - command: aws
///   args: [--region, "*", eks, get-token, --cluster-name, "*", --output, json]
///   env: [AWS_PROFILE]
///   servers: ["https://*.eks.amazonaws.com"]
/// "#)?;
/// let trust = Trust::with_exec_policy(policy);
/// # Ok::<(), fleetwatch::Error>(())
/// ```
///
/// A plugin runs if one entry allows all of the following.
///
/// - `command` is the kubeconfig's, letter for letter.
/// - `args` has one pattern for each argument. `*` stands for any text within the argument, but
///   not for a leading `-`, which would turn a value into an option.
/// - `env` names every variable that the kubeconfig sets. Their values are not checked.
/// - `servers` has a pattern for the server, which will receive the plugin's credentials, and for
///   any `tls-server-name`. `*` stands for any text within the host, the port or the path.
/// - `proxies`, which is optional, has a pattern for any `proxy-url`: whoever chooses both the proxy
///   and the certificate authority can read the credentials. For the same reason,
///   `insecure-skip-tls-verify` is never allowed with a plugin.
#[derive(Clone, Debug)]
pub struct ExecPolicy(Arc<[Rule]>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    #[serde(deserialize_with = "list")]
    plugins: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    command: String,
    #[serde(default, deserialize_with = "list")]
    args: Vec<String>,
    #[serde(default, deserialize_with = "list")]
    env: Vec<String>,
    #[serde(deserialize_with = "list")]
    servers: Vec<UrlPattern>,
    #[serde(default, deserialize_with = "list")]
    proxies: Vec<UrlPattern>,
}

/// Reads a null list as an empty one. A Helm template leaves a key without a value where its list
/// is empty.
fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Each part is matched by itself, so that a `*` in the host cannot reach into a path.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct UrlPattern {
    scheme: String,
    host: String,
    port: String,
    path: String,
}

impl Trust {
    /// Allows whatever kubectl allows. For files that the user of the program controls.
    pub fn local() -> Self {
        Self(Level::Local)
    }

    /// Allows only what the kubeconfig holds itself: no local file, auth provider or exec plugin.
    pub fn untrusted() -> Self {
        Self(Level::Untrusted)
    }

    /// Like [`Trust::untrusted`], but allows the exec plugins that `policy` lists.
    pub fn with_exec_policy(policy: ExecPolicy) -> Self {
        Self(Level::Plugins(policy))
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.0, Level::Local)
    }

    /// The error says what the policy lacks. It quotes no argument, since those can be secret.
    pub(super) fn admit(&self, plugin: &Exec, profile: &Profile) -> Result<(), String> {
        let rules = match &self.0 {
            Level::Local => return Ok(()),
            Level::Untrusted => &[][..],
            Level::Plugins(policy) => &policy.0,
        };
        let mut nearest = (
            0,
            "list it in the exec policy (--exec-policy), or use a token or a certificate"
                .to_owned(),
        );
        for rule in rules
            .iter()
            .filter(|rule| Path::new(&rule.command).as_os_str() == plugin.command.as_os_str())
        {
            match rule.why_refused(plugin, profile) {
                Some(refusal) => nearest = nearest.max(refusal),
                None => return Ok(()),
            }
        }
        Err(format!(
            "exec plugin {:?} is not allowed in an untrusted kubeconfig: {}",
            plugin.command, nearest.1
        ))
    }
}

impl ExecPolicy {
    /// Reads a policy from one document of YAML or JSON. A list that is null is empty.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidInput`](crate::Reason::InvalidInput) if it is malformed, has an unknown
    /// field, or has an entry that could never allow anything.
    pub fn parse(yaml: &[u8]) -> Result<Self, Error> {
        let refuse =
            |fault: String| Error::invalid_input(format!("the exec policy is not valid: {fault}"));
        let mut documents = yaml::documents(yaml, DuplicateKeyPolicy::Error, 2).into_iter();
        let first = documents
            .next()
            .unwrap_or(Err("it is empty; to allow nothing, write `plugins: []`".into()));
        let PolicyFile { plugins } = first.map_err(refuse)?;
        if documents.next().is_some() {
            return Err(refuse(
                "it has more than one document; put all entries under one `plugins`".into(),
            ));
        }
        for (index, rule) in plugins.iter().enumerate() {
            if rule.command.is_empty() {
                return Err(refuse(format!("plugins[{index}].command is empty")));
            }
            let mut words = rule.args.iter().chain(&rule.env).chain([&rule.command]);
            if words.any(|word| word.starts_with('\u{a0}')) {
                return Err(refuse(format!("plugins[{index}] has {}", yaml::NO_BREAK_SPACE)));
            }
            if rule.servers.is_empty() || rule.servers.iter().any(|server| server.scheme != "https")
            {
                return Err(refuse(format!(
                    "plugins[{index}].servers must list one or more https:// URLs"
                )));
            }
        }
        Ok(Self(plugins.into()))
    }
}

impl Rule {
    /// Why the rule does not allow the plugin, or `None` if it does. The number is higher the
    /// closer the rule came to matching, so that the closest rule can be reported.
    fn why_refused(&self, plugin: &Exec, profile: &Profile) -> Option<(u8, String)> {
        let server = &profile.server;
        let fits = |(pattern, argument): (&String, &String)| {
            matches(pattern, argument) && (pattern.starts_with('-') || !argument.starts_with('-'))
        };
        if self.args.len() != plugin.args.len() || !self.args.iter().zip(&plugin.args).all(fits) {
            return Some((1, "its arguments do not match the exec policy's args".to_owned()));
        }
        if let Some((name, _)) = plugin.env.iter().find(|(name, _)| !self.env.contains(name)) {
            return Some((2, format!("the exec policy's env does not list {name:?}")));
        }
        let allows =
            |host: &str| self.servers.iter().any(|pattern| pattern.matches(&server.address, host));
        if !allows(server.address.host()) {
            return Some((
                3,
                format!("the exec policy's servers do not include {}", server.address),
            ));
        }
        if let Some(name) =
            server.tls_name.as_ref().filter(|name| !allows(&name.to_ascii_lowercase()))
        {
            return Some((
                4,
                format!("the exec policy's servers do not include the tls-server-name {name:?}"),
            ));
        }
        if let Some(proxy) = server.proxy.as_ref().map(|proxy| &proxy.address)
            && !self.proxies.iter().any(|pattern| pattern.matches(proxy, proxy.host()))
        {
            return Some((5, format!("the exec policy's proxies do not include {proxy}")));
        }
        (profile.authority == Authority::Nobody).then(|| {
            (6, "insecure-skip-tls-verify would give its credentials to any server".to_owned())
        })
    }
}

impl std::fmt::Debug for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rule").field("command", &self.command).finish_non_exhaustive()
    }
}

impl TryFrom<String> for UrlPattern {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        let malformed = || "expected a URL pattern such as https://*.example.com:6443".to_owned();
        let (scheme, rest) = url.split_once("://").ok_or_else(malformed)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let scheme = scheme.to_ascii_lowercase();
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.contains(']') => (host, port.to_owned()),
            _ => (authority, Address::default_port(&scheme).to_string()),
        };
        if host.is_empty()
            || host.contains('@')
            || !port.chars().all(|c| c == '*' || c.is_ascii_digit())
        {
            return Err(malformed());
        }
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        Ok(Self { scheme, host, port, path: path.trim_end_matches('/').to_owned() })
    }
}

impl UrlPattern {
    fn matches(&self, address: &Address, host: &str) -> bool {
        // A server would resolve these to a path that the pattern does not cover.
        let climbs = address.path().contains("..") || address.path().contains('%');
        self.scheme == address.scheme()
            && matches(&self.host, host)
            && matches(&self.port, &address.port().to_string())
            && (self.path == address.path() || !climbs && matches(&self.path, address.path()))
    }
}

/// Only `*` is special, because arguments are full of the brackets and braces that globs interpret.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}
