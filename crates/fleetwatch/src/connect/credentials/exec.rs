//! The exec plugin protocol of `client.authentication.k8s.io`.

use std::{
    borrow::Cow,
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_saphyr::DuplicateKeyPolicy;
use tokio::{
    process::Command,
    time::{Instant, timeout},
};

use super::{
    files,
    grant::Grant,
    kuberc,
    plugin_limiter::{PluginLimiter, TURN},
    process::{self, Output},
};
use crate::{
    Error, Reason,
    connect::{
        blocking,
        profile::{Authority, Exec, ExecCluster, bearer},
        tls, yaml,
    },
};

/// What is remembered of a plugin from one run to the next.
#[derive(Default)]
pub(super) struct Record {
    /// Whether the plugin ran past its turn and then failed. Such a plugin starts without a turn
    /// from then on, so that healthy ones do not have to wait for it again.
    hung: AtomicBool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PluginInput<'a> {
    api_version: &'a str,
    kind: &'static str,
    spec: Spec<'a>,
}

#[derive(Serialize)]
struct Spec<'a> {
    interactive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<Cluster<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster<'a> {
    server: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    tls_server_name: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    insecure_skip_tls_verify: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_authority_data: Option<String>,
    #[serde(skip_serializing_if = "str::is_empty")]
    proxy_url: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    disable_compression: bool,
    config: Option<&'a serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PluginOutput {
    api_version: Option<String>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

pub(super) async fn run(
    plugin: &Exec,
    record: &Record,
    plugin_limiter: &PluginLimiter,
    limit: Duration,
) -> Result<Grant, Error> {
    let named = plugin.command.clone();
    let mut command = Command::new(blocking(move || kuberc::admit(&named)).await??);
    command
        .args(&plugin.args)
        .envs(plugin.env.iter().cloned())
        .env("KUBERNETES_EXEC_INFO", plugin_input(plugin).await?);

    let mut output = Output::default();
    let attempt = async {
        let started = Instant::now();
        let ended = timeout(limit, process::run(command, &mut output)).await;
        let has_succeeded = matches!(&ended, Ok(Ok(status)) if status.success());
        record.hung.store(!has_succeeded && started.elapsed() >= TURN.min(limit), Relaxed);
        match ended {
            Ok(Ok(status)) if status.success() => read(plugin, &output.stdout),
            Ok(Ok(status)) => Err(format!("failed ({status})").into()),
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                Err(match plugin.install_hint.as_str() {
                    "" => "was not found; install it, or put it on PATH".into(),
                    hint => format!("was not found: {hint}").into(),
                })
            }
            Ok(Err(error)) => Err(format!("could not be run: {error}").into()),
            Err(_) => Err(format!(
                "timed out after {limit:?}; it cannot prompt here, so log in with kubectl first"
            )
            .into()),
        }
    };
    let outcome = if record.hung.load(Relaxed) {
        attempt.await
    } else {
        plugin_limiter.run(plugin, attempt).await
    };
    let fault = match outcome {
        Ok(grant) => return Ok(grant),
        Err(fault) => fault,
    };
    let said = redacted_stderr(plugin, &output);
    let said = if said.is_empty() { said } else { format!(": {said}") };
    Err(Error::new(
        Reason::Unauthorized,
        format!("the exec plugin {} {fault}{said}", plugin.command.display()),
    ))
}

async fn plugin_input(plugin: &Exec) -> Result<String, Error> {
    let cluster = match &plugin.cluster {
        Some(cluster) => Some(describe(cluster).await?),
        None => None,
    };
    let spec = Spec { interactive: false, cluster };
    serde_json::to_string(&PluginInput {
        api_version: &plugin.api_version,
        kind: "ExecCredential",
        spec,
    })
    .map_err(|_| crate::connect::invalid("the cluster's exec extension cannot be written as JSON"))
}

async fn describe(cluster: &ExecCluster) -> Result<Cluster<'_>, Error> {
    let certificate_authority_data = match cluster.authority.clone() {
        Authority::Certificates(pem) => Some(
            blocking(move || {
                files::read(&pem, "certificate-authority", |pem| Ok(STANDARD.encode(pem)))
            })
            .await??,
        ),
        Authority::System | Authority::Nobody => None,
    };
    Ok(Cluster {
        server: &cluster.server,
        tls_server_name: &cluster.tls_server_name,
        insecure_skip_tls_verify: cluster.authority == Authority::Nobody,
        certificate_authority_data,
        proxy_url: &cluster.proxy_url,
        disable_compression: cluster.disable_compression,
        config: cluster.config.as_ref(),
    })
}

/// Reads the plugin's output. An error quotes neither the output nor the parser's message, since
/// either could show a credential.
fn read(plugin: &Exec, stdout: &[u8]) -> Result<Grant, Cow<'static, str>> {
    const MALFORMED: &str = "printed something that is not an ExecCredential";
    let first = yaml::documents(stdout, DuplicateKeyPolicy::LastWins, 1).pop();
    let answer: PluginOutput = first.and_then(Result::ok).ok_or(MALFORMED)?;
    if answer.api_version.is_some_and(|version| version != plugin.api_version) {
        return Err(format!(
            "did not answer in {}, the apiVersion that the kubeconfig names",
            plugin.api_version
        )
        .into());
    }
    let status = answer.status.ok_or("printed an ExecCredential without a status")?;
    let set = |value: Option<String>| value.filter(|value| !value.is_empty());
    let token = set(status.token).map(|token| bearer(&token)).transpose();
    let token = token.map_err(|fault| format!("printed a token that {fault}"))?;
    let identity = match (set(status.client_certificate_data), set(status.client_key_data)) {
        (Some(chain), Some(key)) => {
            let chain = tls::certificates(chain.as_bytes())
                .map_err(|fault| format!("printed clientCertificateData that {fault}"))?;
            let key = tls::private_key(key.as_bytes())
                .map_err(|fault| format!("printed clientKeyData that {fault}"))?;
            Some(
                tls::identity(&chain, key)
                    .map_err(|error| format!("printed an unusable certificate: {error}"))?,
            )
        }
        (None, None) if token.is_some() => None,
        (None, None) => return Err("printed neither a token nor a certificate".into()),
        _ => return Err("printed only one of a certificate and its key".into()),
    };
    // Both of these mean that the credential never expires. The first is Go's zero time, and the
    // second can be past a `Timestamp`'s range.
    let is_never = |time: &str| time.starts_with("0001-01-01") || time.starts_with("9999-");
    let expiry = set(status.expiration_timestamp).filter(|time| !is_never(time));
    let expiry = expiry.map(|time| time.parse::<Timestamp>()).transpose();
    let expiry =
        expiry.map_err(|_| "printed an expirationTimestamp that is not in RFC 3339 form")?;
    Ok(Grant::new(token, identity, expiry))
}

/// The plugin's stderr, which usually says how to log in again.
///
/// A plugin in a debugging mode writes secrets there too. So a word is hidden if it is as long as
/// tokens are, or if the plugin was given it or printed it to stdout.
fn redacted_stderr(plugin: &Exec, output: &Output) -> String {
    const SHORTEST_SECRET: usize = 8;
    const LONGEST_WORD: usize = 31;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let given =
        plugin.args.iter().chain(plugin.env.iter().map(|(_, value)| value)).map(String::as_str);
    let known: Vec<&str> = given.chain([&*stdout]).collect();
    let ends_word = |c: char| !c.is_alphanumeric() && !"-_.+/~".contains(c);
    let stderr = String::from_utf8_lossy(&output.stderr);
    // If stderr was cut off, its last word may be the start of a token that is now too short to be
    // recognised.
    let was_cut = output.stderr.len() == process::KEPT_STDERR_BYTES;
    let stderr = stderr.trim_end_matches(|c| was_cut && !ends_word(c));
    let mut shown = String::new();
    for piece in stderr.trim().split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word).trim_end_matches('.');
        let is_known =
            word.len() >= SHORTEST_SECRET && known.iter().any(|text| text.contains(word));
        let is_opaque = word.len() > LONGEST_WORD && word.contains(|c: char| c.is_ascii_digit());
        shown.push_str(if is_known || is_opaque { "[hidden]" } else { word });
        shown.push_str(&piece[word.len()..]);
    }
    shown
}
