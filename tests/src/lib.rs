//! What the black-box tests share: members made from test clusters, and a subscriber that holds
//! the library to its contract.

mod members;
mod recorder;
mod shards;
mod usage;

pub use self::{
    members::{connection, manager, member, quick, state_of, synced},
    recorder::{Mirror, Recorder, describe},
    shards::{Shard, Shards, Switch},
    usage::Usage,
};
