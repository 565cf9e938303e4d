//! `cluster-manager leave`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::{Member, Membership, account};
use crate::{exit::Exit, hub, names, terminal};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// The member's name in the fleet
    #[arg(value_parser = names::member)]
    name: String,
    /// The member's kubeconfig, to remove the ServiceAccount there too
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
    /// The member's context, in that kubeconfig or else in kubectl's
    #[arg(long, value_name = "CONTEXT")]
    member_context: Option<String>,
    #[command(flatten)]
    hub: hub::Args,
}

pub(crate) async fn run(args: Args, shutdown: CancellationToken) -> Result<Exit> {
    super::interruptible(leave(&args), &shutdown).await
}

async fn leave(args: &Args) -> Result<()> {
    let Args { name, member_kubeconfig, member_context, .. } = args;
    let membership = Membership::open(name, &args.hub).await?;
    let (entry, record) = membership.existing().await?.unzip();

    let may_have_account = record.as_ref().is_none_or(|record| record.account.is_some());
    let mut member = None;
    if may_have_account && (member_kubeconfig.is_some() || member_context.is_some()) {
        let found = Member::open(member_kubeconfig.as_deref(), member_context.as_deref()).await;
        let found = found.context(
            "nothing was removed; if the member is gone, leave out --member-kubeconfig and \
             --member-context",
        )?;
        if let Some(record) = &record {
            ensure!(
                record.is_of(&found),
                "that context is not the cluster that was joined as {name}, at {}; nothing was \
                 removed",
                record.server
            );
        }
        member = Some(found);
    }

    // The hub lets go first, so that it reports no member as broken.
    let (hub, mut removed) = (&membership.hub, 0);
    if let Some(entry) = &entry {
        removed += usize::from(hub.delete_if(entry, |entry| membership.made(entry)).await?);
    }
    let secret = membership.secret(None);
    removed += usize::from(hub.delete_if(&secret, |secret| membership.owns(secret)).await?);
    match (member, record.and_then(|record| record.account)) {
        (Some(member), _) => removed += account::remove(&membership, &member.remote).await?,
        (None, Some(account)) => terminal::note(&format!(
            "warning: the ServiceAccount {account} stays in the member, and its token works; to \
             remove it, run leave again with --member-kubeconfig"
        )),
        (None, None) => {}
    }
    terminal::print(match removed {
        0 => format!("{name} is not a member; there was nothing to remove\n"),
        _ => format!("{name} has left\n"),
    })
}
