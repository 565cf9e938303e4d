//! `cluster-manager join`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use fleetwatch::{Connection, LabelSelector, Trust};
use fleetwatch_gateway::PassThrough;
use fleetwatch_hub::MemberCluster;
use tokio_util::sync::CancellationToken;

use super::{
    Member, Membership,
    account::{self, Account, Granted},
    consent,
    earlier::{ExistingJoin, RequestedJoin},
    entry::Record,
    refresh::Refresh,
    rights::{Extras, Scope},
    stored::Stored,
};
use crate::{
    exit::{Exit, Usage},
    hub, names, remote, terminal, units,
};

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
    /// Let the gateway pass these on to this member, and the ServiceAccount use them [default: none]
    #[arg(long, value_name = "STREAMS", value_delimiter = ',', value_parser = names::pass_through())]
    pass_through: Vec<PassThrough>,
    /// Store the context's own credentials in the hub, and create nothing in the member
    #[arg(long)]
    use_credentials: bool,
    /// Renew the roles of a joined member, as for a new API group, and keep everything else
    #[arg(long, conflicts_with_all = [
        "member_namespaces", "member_server", "labels", "allow_secrets", "pass_through",
        "use_credentials",
    ])]
    refresh: bool,
    /// Do not ask before widening a joined member's rights, or dropping its labels or its address
    #[arg(long, short)]
    yes: bool,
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
    match args.refresh {
        true => super::interruptible(refresh(&args), &shutdown).await,
        false => super::interruptible(join(&args), &shutdown).await,
    }
}

async fn refresh(args: &Args) -> Result<()> {
    let member = args.member().await?;
    let membership = Membership::open(&args.name, &args.hub).await?;
    let Some(refresh) = Refresh::plan(&membership, &member).await? else {
        return terminal::print(format!(
            "{} has no account that join made; there is nothing to refresh\n",
            args.name
        ));
    };
    args.confirm(refresh.widening()).await?;
    if args.dry_run {
        return terminal::print(format!("# In the member\n{}", refresh.yaml()?));
    }
    refresh.apply(&membership, &member).await?;
    args.conclude(&membership, "refreshed").await
}

/// Whatever can be checked is checked before the first write.
async fn join(args: &Args) -> Result<()> {
    let member = args.member().await?;
    let handed_over = match args.use_credentials {
        true => member.connection.clone(),
        // A stand-in for the token shows now whether the rest can be written.
        false => member.connection.with_token("pending")?,
    };
    let kubeconfig = args.kubeconfig(&handed_over).await?;

    let membership = Membership::open(&args.name, &args.hub).await?;
    let earlier = check_name(&membership, &member).await?;
    let scope = Scope::named(&args.member_namespaces);
    let streams = args.pass_through.iter().copied().collect();
    let extras = Extras { secrets: args.allow_secrets, streams };
    let (account, granted) = match args.use_credentials {
        true => (None, Granted::default()),
        false => {
            let account = Account::plan(&membership, &member, &scope, &extras);
            let account = account.await.map_err(advise)?;
            (Some(account), Granted::read(&membership, &member.remote).await.map_err(advise)?)
        }
    };
    let earlier_account = earlier.as_ref().and_then(|(_, record)| record.account.clone());
    let record = Record {
        server: member.connection.server().unwrap_or_default().to_owned(),
        cluster_id: member.id.clone(),
        account: account.as_ref().map(|_| account::path(&membership)).or(earlier_account),
    };
    let labels = args.labels.iter().cloned().collect();
    let entry =
        membership.entry(record, labels, scope.namespaces().cloned().collect(), &extras.streams);
    let (hub, blank) = (&membership.hub, membership.secret(None));
    membership.check_vacancy(hub, &blank).await?;

    // The hub's answer has what others have set on the MemberCluster, which a join leaves alone.
    let resulting = match args.dry_run {
        // A dry run needs no right to write.
        true => {
            remote::unless(403, hub.apply_dry_run(&entry).await)?.unwrap_or_else(|| entry.clone())
        }
        false => {
            hub.apply_dry_run(&blank).await?;
            hub.apply_dry_run(&entry).await?
        }
    };
    let stored = Stored::read(&membership).await?;
    let earlier = ExistingJoin { entry: earlier, granted, stored };
    let warnings = earlier.warnings(&RequestedJoin {
        entry: &resulting,
        scope: &scope,
        extras: &extras,
        own_credentials: args.use_credentials,
        names_server: args.member_server.is_some(),
    });
    args.confirm(warnings).await?;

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

    let kubeconfig = match &account {
        Some(account) => {
            let token = account.establish(&membership, &member).await.map_err(advise)?;
            args.kubeconfig(&member.connection.with_token(&token)?).await?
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
    args.conclude(&membership, "joined").await
}

impl Args {
    async fn member(&self) -> Result<Member> {
        Member::open(Some(&self.member_kubeconfig), self.member_context.as_deref()).await
    }

    /// Shows the warnings, if there are any, and lets a person stop.
    async fn confirm(&self, warnings: impl IntoIterator<Item = String>) -> Result<()> {
        let warnings: Vec<_> = warnings.into_iter().collect();
        warnings.iter().for_each(|warning| terminal::note(&format!("warning: {warning}")));
        if warnings.is_empty() || self.yes || self.dry_run {
            return Ok(());
        }
        consent::ask().await
    }

    async fn conclude(&self, membership: &Membership, outcome: &str) -> Result<()> {
        if self.no_wait {
            return terminal::print(format!("{} is {outcome}\n", self.name));
        }
        terminal::note("waiting for the hub to reach the member");
        membership.wait_until_ready(self.timeout).await?;
        terminal::print(format!("{} is {outcome} and Ready\n", self.name))
    }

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

/// Fails if the name is another cluster's. Returns what an earlier join has left in the hub.
async fn check_name(
    membership: &Membership,
    member: &Member,
) -> Result<Option<(MemberCluster, Record)>> {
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
        existing => Ok(existing),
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
