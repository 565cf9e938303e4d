//! `cluster-manager join`.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use fleetwatch::{Connection, LabelSelector, Trust};
use k8s_openapi::api::core::v1::Namespace;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Member, Membership, account::Account, entry::Record};
use crate::{
    exit::{Exit, Usage},
    hub, names,
    remote::{self, Remote},
    terminal, units,
};

/// A new token and new bindings take a moment to reach every API server of a cluster.
const PROPAGATION: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// The member's name in the fleet
    #[arg(value_parser = names::member)]
    name: String,
    /// The member's kubeconfig
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: PathBuf,
    /// The member's context in that kubeconfig [default: the current one]
    #[arg(long, value_name = "CONTEXT")]
    member_context: Option<String>,
    /// Confine the hub to this namespace of the member. Repeatable [default: all]
    #[arg(long = "member-namespace", value_name = "NAMESPACE", value_parser = names::namespace)]
    member_namespaces: Vec<String>,
    /// The address at which the hub reaches the member [default: the kubeconfig's]
    #[arg(long, value_name = "URL")]
    member_server: Option<String>,
    /// A label for WatchTargets to select the member by. Repeatable
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Let the ServiceAccount read Secrets too, and API groups that are installed later
    #[arg(long, conflicts_with = "use_credentials")]
    allow_secrets: bool,
    /// Store the context's own credentials in the hub, and create nothing in the member
    #[arg(long)]
    use_credentials: bool,
    /// Print the objects, without credentials, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the hub to report the member Ready
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "1m")]
    timeout: Duration,
    /// Do not wait for the hub to report the member Ready
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    #[command(flatten)]
    hub: hub::Args,
}

fn label(text: &str) -> Result<(String, String), String> {
    let form = || "write one label as KEY=VALUE".to_owned();
    let (key, value) = text.split_once('=').ok_or_else(form)?;
    let selector = text.parse::<LabelSelector>().map_err(|error| error.to_string())?;
    let is_plain = selector.required_values(key) == Some([value].into());
    is_plain.then(|| (key.to_owned(), value.to_owned())).ok_or_else(form)
}

pub(crate) async fn run(args: Args, shutdown: CancellationToken) -> Result<Exit> {
    super::interruptible(join(&args), &shutdown).await
}

/// Whatever can be checked is checked before the first write.
async fn join(args: &Args) -> Result<()> {
    let member =
        Member::open(Some(&args.member_kubeconfig), args.member_context.as_deref()).await?;
    let handed_over = match args.use_credentials {
        true => member.connection.clone(),
        // A stand-in for the token shows now whether the rest can be written.
        false => member.connection.with_token("pending")?,
    };
    let kubeconfig = args.kubeconfig(&handed_over).await?;

    let membership = Membership::open(&args.name, &args.hub).await?;
    let earlier_account = check_name(&membership, &member).await?;
    let namespaces: BTreeSet<_> = args.member_namespaces.iter().cloned().collect();
    let account = match args.use_credentials {
        true => None,
        false => Some(
            Account::plan(&membership, &member, &namespaces, args.allow_secrets)
                .await
                .map_err(advise)?,
        ),
    };
    let record = Record {
        server: member.connection.server().unwrap_or_default().to_owned(),
        cluster_id: member.id.clone(),
        account: account.as_ref().map(Account::path).or(earlier_account),
    };
    let labels = args.labels.iter().cloned().collect();
    let entry = membership.entry(record, labels, namespaces.into_iter().collect());
    let (hub, blank) = (&membership.hub, membership.secret(None));
    membership.check_vacancy(hub, &blank).await?;

    if args.dry_run {
        if let Some(account) = &account {
            terminal::print(format!("# In the member\n{}", account.yaml()?))?;
        }
        let (secret, entry) = (super::yaml([&blank])?, super::yaml([&entry])?);
        return terminal::print(format!(
            "# In the hub. The Secret's kubeconfig is left out, since it holds credentials.\n\
             {secret}{entry}"
        ));
    }
    hub.rehearse(&blank).await?;
    hub.rehearse(&entry).await?;

    let kubeconfig = match &account {
        Some(account) => {
            let token = account.establish(&membership, &member.remote).await.map_err(advise)?;
            let connection = member.connection.with_token(&token)?;
            check_account(&connection, account).await?;
            args.kubeconfig(&connection).await?
        }
        None => kubeconfig,
    };
    if let Err(refusal) =
        Connection::from_kubeconfig(kubeconfig.as_bytes(), None, &Trust::untrusted())
    {
        terminal::note(&format!(
            "warning: by default the hub refuses these credentials: {refusal}"
        ));
    }
    hub.apply(&membership.secret(Some(kubeconfig))).await?;
    hub.apply(&entry).await?;
    if args.no_wait {
        return terminal::print(format!("{} is joined\n", args.name));
    }
    terminal::note("waiting for the hub to reach the member");
    membership.wait_until_ready(args.timeout).await?;
    terminal::print(format!("{} is joined and Ready\n", args.name))
}

impl Args {
    /// The kubeconfig for the hub.
    async fn kubeconfig(&self, connection: &Connection) -> Result<String> {
        let connection = match &self.member_server {
            Some(url) => connection
                .with_server(url)
                .map_err(|error| Usage(format!("cannot use --member-server: {error}")))?,
            None => connection.clone(),
        };
        connection.to_kubeconfig().await.context("cannot write a kubeconfig for the hub")
    }
}

/// Fails if the name is another cluster's. Returns the account that an earlier join made.
async fn check_name(membership: &Membership, member: &Member) -> Result<Option<String>> {
    let name = &membership.name;
    for alias in membership.aliases(member.id.as_deref()).await? {
        terminal::note(&format!(
            "warning: the hub has this cluster as {alias} too, and may show its objects twice"
        ));
    }
    match membership.existing().await? {
        Some((_, record)) if !record.is_of(member) => bail!(
            "{name} is the name of another cluster, joined at {}; choose another name, or first \
             run: cluster-manager leave {name}",
            record.server
        ),
        existing => Ok(existing.and_then(|(_, record)| record.account)),
    }
}

/// Uses the new token as the hub will, so that one which does not work replaces nothing there.
async fn check_account(connection: &Connection, account: &Account) -> Result<()> {
    let (member, deadline) = (Remote::new("member", connection), Instant::now() + PROPAGATION);
    loop {
        match member.get::<Namespace>(None, "kube-system").await {
            Ok(_) => return Ok(()),
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            Err(error) => bail!(
                "the token of the ServiceAccount {} does not work: {error:#}. If the address is \
                 that of a proxy with a login of its own, use a context that reaches the API \
                 server itself; otherwise delete the ServiceAccount, and join again",
                account.path()
            ),
        }
    }
}

fn advise(error: anyhow::Error) -> anyhow::Error {
    if !remote::has_code(&error, 403) {
        return error;
    }
    error.context(
        "making the ServiceAccount takes an administrator of the member; to store credentials \
         that are already limited, add --use-credentials",
    )
}
