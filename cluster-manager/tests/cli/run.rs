//! `cluster-manager run`, against real hubs and members.
//!
//! A replica acts on every MemberCluster and WatchTarget of its hub, and those are cluster-scoped.
//! So each of these few long scenarios has a hub of its own. The members are shared.

mod arguments;
mod fixture;
mod members;
mod outages;
mod readers;
mod replicas;
mod shards;
mod stored;
mod targets;
