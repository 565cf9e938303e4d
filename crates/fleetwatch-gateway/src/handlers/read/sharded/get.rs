//! One object, from whichever replica has it.

use http::HeaderValue;

use crate::{
    body::{Content, Reply},
    failure::Failure,
    handlers::read::{
        Read,
        gathered::{Gathered, Placed},
        protocol::{Form, Purpose},
    },
    shards::Shards,
};

impl Read {
    pub(in crate::handlers::read) async fn get_sharded(
        self,
        shards: &Shards,
    ) -> Result<Reply, Failure> {
        let mut gathered = self.gather(shards, self.options.shape.has_whole_objects()).await?;
        let (member, warnings) = self.locate_gathered(shards, &gathered)?;
        gathered.parts.iter_mut().for_each(|part| part.members.retain(|own| **own == member));
        let holder = gathered.parts.iter().position(|part| !part.members.is_empty());
        gathered.members = Vec::from_iter(holder.map(|part| Placed { part, index: 0 }));
        gathered.select(Purpose::List { counts: false }).await?;

        let (version, mut json) = (shards.versions.of_answer(&gathered.point), Vec::new());
        let mut items = gathered.items(version, Form::Single, &gathered.everything()).await?;
        while let Some(chunk) = items.next().await? {
            json.extend_from_slice(&chunk);
        }
        json.push(b'\n');
        Ok(Content::whole(json).into_reply(warnings))
    }

    pub(in crate::handlers::read) async fn locate_sharded(
        &self,
        shards: &Shards,
    ) -> Result<(String, Vec<HeaderValue>), Failure> {
        self.locate_gathered(shards, &self.gather(shards, false).await?)
    }

    fn locate_gathered(
        &self,
        shards: &Shards,
        gathered: &Gathered,
    ) -> Result<(String, Vec<HeaderValue>), Failure> {
        self.check_version(shards.versions.last())?;
        self.locate(&gathered.snapshot, &gathered.coverage, || gathered.maybe_skipped.clone())
    }
}
