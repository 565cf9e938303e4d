//! `cluster-manager kubeconfig`: a kubeconfig with which a user of the hub reads the gateway.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fleetwatch::{Connection, Trust};
use fleetwatch_hub::MemberCluster;
use http::Uri;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::{Secret, ServiceAccount},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta},
    config::{AuthInfo, Kubeconfig},
};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    exit::Exit,
    hub,
    kubeconfig::Settings,
    names, pem,
    remote::{self, Remote},
    terminal, units,
};

const USER: &str = "fleetwatch-reader";

/// Where the chart's replicas keep the certificate that they have made.
const TLS_SECRET: &str = "cluster-manager-tls";

const GATEWAY_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// The gateway's URL, as the reader reaches it
    #[arg(long, value_name = "URL", value_parser = names::url)]
    server: Uri,
    /// The gateway's CA, in PEM [default: from the hub's Secret cluster-manager-tls, if it exists]
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// The name that the gateway's certificate has, where that is not the URL's host
    #[arg(long, value_name = "NAME", value_parser = names::host)]
    tls_server_name: Option<String>,
    /// Get a token for this ServiceAccount of the hub [default: your own login to the hub]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = account)]
    service_account: Option<(String, String)>,
    /// How long that token is to last
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = units::duration)]
    #[arg(requires = "service_account")]
    duration: Duration,
    /// The namespace that kubectl uses when it is given none
    #[arg(short, long, value_name = "NAMESPACE", value_parser = names::namespace)]
    namespace: Option<String>,
    /// A member to add a context for. Repeatable [default: those that the gateway shows the reader]
    #[arg(long = "member", value_name = "NAME", value_delimiter = ',')]
    members: Vec<String>,
    /// Write to this file, with mode 0600 [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    hub: hub::Args,
}

fn account(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write it as NAMESPACE/NAME")?;
    Ok((names::namespace(namespace)?, names::account(name)?))
}

pub(crate) async fn run(args: Args, shutdown: CancellationToken) -> Result<Exit> {
    let Some(settings) = shutdown.run_until_cancelled(args.settings()).await else {
        bail!("interrupted");
    };
    match &args.output {
        Some(file) => settings?.write(file)?,
        None => terminal::print(settings?.apply(Kubeconfig::default())?)?,
    }
    Ok(Exit::Success)
}

impl Args {
    async fn settings(&self) -> Result<Settings> {
        let connection = self.hub.connection().await?;
        let hub = Remote::new("hub", &connection);
        let mut settings = Settings {
            url: self.server.to_string().trim_end_matches('/').to_owned(),
            ca: self.ca(&hub).await?,
            tls_server_name: self.tls_server_name.clone(),
            user: USER,
            credentials: match &self.service_account {
                Some((namespace, name)) => token(&hub, namespace, name, self.duration).await?,
                None => own_login(&connection).await?,
            },
            namespace: self.namespace.clone(),
            members: Some(self.members.clone()).filter(|named| !named.is_empty()),
        };
        if settings.members.is_none() {
            let warn = |error: &anyhow::Error| {
                terminal::note(&format!(
                    "warning: the gateway did not list its members, so they get no contexts; name \
                     them with --member, or run this again: {error:#}"
                ));
            };
            settings.members = visible_members(&settings).await.inspect_err(warn).ok();
        }
        Ok(settings)
    }

    async fn ca(&self, hub: &Remote) -> Result<Option<String>> {
        if let Some(file) = &self.certificate_authority {
            let read = || {
                pem::certificates(&fs::read(file)?).context("it holds no whole certificate in PEM")
            };
            let chain = read().with_context(|| {
                format!("cannot use --certificate-authority {}", file.display())
            })?;
            return Ok(Some(chain.iter().map(pem::encode).collect()));
        }
        let secret = hub.get::<Secret>(Some(&self.hub.namespace()), TLS_SECRET).await;
        let secret = secret.map_err(|error| match remote::has_code(&error, 403) {
            true => error.context(
                "ask an administrator for the gateway's CA, and pass it as --certificate-authority",
            ),
            false => error,
        })?;
        let ca = secret.and_then(|secret| pem::certificates(&secret.data?.get("ca.crt")?.0));
        if ca.is_none() {
            terminal::note(&format!(
                "the hub has no CA in a Secret {TLS_SECRET}, so the system's authorities are \
                 trusted; pass --certificate-authority if that is wrong"
            ));
        }
        Ok(ca.map(|chain| chain.iter().map(pem::encode).collect()))
    }
}

async fn token(hub: &Remote, namespace: &str, name: &str, duration: Duration) -> Result<AuthInfo> {
    let (name, namespace) = (Some(name.to_owned()), Some(namespace.to_owned()));
    let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
    let account = ServiceAccount { metadata, ..ServiceAccount::default() };
    let expiration_seconds = Some(duration.as_secs().try_into().unwrap_or(i64::MAX));
    let spec = TokenRequestSpec { expiration_seconds, ..TokenRequestSpec::default() };
    let answer = hub.post(&account, "token", &TokenRequest { spec, ..Default::default() }).await?;
    let issued = answer.status.context("the hub issued no token")?;
    terminal::note(&format!("the token expires at {}", issued.expiration_timestamp.0));
    Ok(AuthInfo { token: Some(issued.token.into()), ..AuthInfo::default() })
}

/// The token or the credential plugin of the hub's context.
async fn own_login(hub: &Connection) -> Result<AuthInfo> {
    let text =
        hub.to_kubeconfig().await.context("cannot copy your login; use --service-account")?;
    let config = Kubeconfig::from_yaml(&text).ok();
    let login =
        config.and_then(|own| own.auth_infos.into_iter().next()?.auth_info).unwrap_or_default();
    ensure!(
        (login.token.is_some() || login.exec.is_some()) && login.impersonate.is_none(),
        "the gateway takes only tokens and no impersonation, so your login to the hub does not \
         work there; use --service-account"
    );
    terminal::note("this kubeconfig has your own login to the hub, so give it to no one else");
    Ok(AuthInfo { token: login.token, exec: login.exec, ..AuthInfo::default() })
}

/// The gateway is asked and not the hub, so that the file names no member that is hidden from the
/// reader, and has those of every inventory.
async fn visible_members(settings: &Settings) -> Result<Vec<String>> {
    let text = settings.apply(Kubeconfig::default())?;
    let client = Connection::from_kubeconfig(text.as_bytes(), None, &Trust::local())?.client();
    let (members, all) = (Api::<MemberCluster>::all(client), ListParams::default());
    match timeout(GATEWAY_TIMEOUT, members.list_metadata(&all)).await {
        Ok(Ok(list)) => Ok(list.iter().map(ResourceExt::name_any).collect()),
        Ok(Err(kube::Error::Api(status))) => bail!("{}", status.message),
        Ok(Err(kube::Error::Service(cause))) => bail!("{cause}"),
        Ok(Err(error)) => bail!(error),
        Err(_) => bail!("no answer within {GATEWAY_TIMEOUT:?}"),
    }
}
