//! Whether a kubectl command can go on from a list to its objects, without landing in another member.

use futures::future::try_join_all;

use crate::{
    failure::Failure,
    handlers::read::{
        Read,
        ambiguity::{conflict, selector_conflict},
        gathered::Part,
        protocol::{self, CopiesRequest, Name, Purpose},
    },
    request::{Command, ReadOptions, Selection, Verb, View},
    shards::{CallError, Shards},
};

impl Read {
    /// As [`check_command_can_follow`](Self::check_command_can_follow).
    pub(in crate::handlers::read) async fn check_command_can_follow_sharded(
        &self,
        shards: &Shards,
    ) -> Result<(), Failure> {
        let mut listed = self.gather(shards, false).await?;
        listed.select(Purpose::List { counts: true }).await?;
        let mut matching =
            listed.members.iter().zip(&listed.counts).filter(|(_, count)| **count > 0);
        if let Some(((first, _), (second, _))) = matching.next().zip(matching.next())
            && self.options.command == Command::FollowsSelectors
        {
            return Err(selector_conflict(listed.name(*first), listed.name(*second)));
        }
        let Some(members) =
            self.options.fleet.clone().filter(|_| self.selection.view == View::Fleet)
        else {
            return Ok(());
        };
        let ask = async |part: &Part| {
            part.peer.call(protocol::NAMES, &part.id).await?.json::<Vec<Name>>().await
        };
        let names = try_join_all(listed.used_parts().map(ask)).await?.concat();

        let mut selection = Selection::at(View::Fleet, (None, None));
        selection.members = members;
        let mut target = self.options.target.clone();
        target.namespace = None;
        let everywhere = Self {
            backend: self.backend.clone(),
            counters: self.counters.clone(),
            scanner: self.scanner.clone(),
            user: self.user.clone(),
            verb: Verb::Get,
            selection,
            options: ReadOptions::to_find(target),
            leading: None,
        };
        let mut fleet = everywhere.gather(shards, false).await?;
        fleet.select(Purpose::List { counts: false }).await?;
        let ask = async |part: &Part| -> Result<Vec<Vec<String>>, CallError> {
            part.peer
                .call(protocol::COPIES, &CopiesRequest { id: part.id, names: names.clone() })
                .await?
                .json()
                .await
        };
        let answers = try_join_all(fleet.used_parts().map(ask)).await?;
        for (at, (_, name)) in names.iter().enumerate() {
            let mut members = Vec::from_iter(
                answers.iter().filter_map(|own| own.get(at)).flatten().map(String::as_str),
            );
            if members.len() > 1 {
                members.sort_unstable();
                return Err(conflict(&listed.snapshot.resource, name, &members));
            }
        }
        Ok(())
    }
}
