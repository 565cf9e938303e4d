//! A list or one page of it, put together from the replicas' objects in the order of their members.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;

use crate::{
    body::Reply,
    failure::Failure,
    handlers::read::{
        Read,
        cursor::Cursor,
        gathered::{Gathered, ItemStream, Placed},
        list::{Fill, only_the_present},
        protocol::{Form, Purpose},
        snapshots::{Paged, Snapshots},
        typos,
    },
    render::Encoder,
    shards::{CallError, Shards},
};

/// In its cursors, `holding` counts the members that are read, and `place` one member's matches.
struct Page {
    snapshots: Arc<Snapshots>,
    paged: Paged,
    items: ItemStream,
    /// Where the next page begins, and how many objects are left from there if that is to be told.
    next: Option<(Cursor, Option<usize>)>,
    is_empty: bool,
}

impl Read {
    pub(in crate::handlers::read) async fn list_sharded(
        self,
        shards: &Shards,
        snapshots: Arc<Snapshots>,
    ) -> Result<Reply, Failure> {
        let (params, resource) = (&self.options.params, &self.options.target.resource);
        params.check_list()?;
        let (paged, cursor) = match &params.continuation {
            Some(token) => snapshots.resume(token, resource, &self.selection.members)?,
            None => (self.start_list(shards).await?, Cursor::default()),
        };
        // The replicas apply the first page's filter, which this request may have no right to.
        let is_same = |own: &Arc<Gathered>| {
            own.selection == self.selection && own.question.shape == self.options.shape
        };
        let gathered = paged.gathered.clone().filter(is_same);
        let gathered = gathered
            .ok_or_else(|| Failure::bad_request("the continue token belongs to another list"))?;

        let (ranges, next) = match gathered.counts.is_empty() {
            true => (gathered.everything(), None),
            false => page(&gathered, cursor, params.limit.unwrap_or(usize::MAX)),
        };
        let items = gathered.items(paged.snapshot.version, Form::Elements, &ranges).await;
        let items = items.map_err(|error| match error {
            CallError::Lost(cause) if params.continuation.is_some() => {
                Failure::expired(format!("the continue token has expired: a replica has failed ({cause}); list again from the start"))
            }
            error => error.into(),
        })?;
        let mut json = Vec::new();
        self.encoder(&paged.snapshot, &paged.snapshot.resource).open_list(&mut json);
        let next =
            next.map(|(cursor, left)| (cursor, (!self.selection.has_selectors()).then_some(left)));
        self.send_list(
            json,
            Page { snapshots, paged, items, next, is_empty: true },
            gathered.coverage.warnings(),
        )
        .await
    }

    async fn start_list(&self, shards: &Shards) -> Result<Paged, Failure> {
        let (params, mut gathered) = (
            &self.options.params,
            self.gather(shards, self.options.shape.has_whole_objects()).await?,
        );
        self.check_version(shards.versions.last())?;
        if self.expects_one_object() {
            self.check_one_object(&gathered.snapshot, &gathered.coverage)?;
        }
        gathered.coverage.check_can_list(self.is_strict())?;
        let (found, _) = gathered.select(Purpose::List { counts: params.limit.is_some() }).await?;
        gathered.coverage.notes.extend(typos::after_search(Some(&found)));
        let point = &gathered.point;
        Arc::make_mut(&mut gathered.snapshot).version =
            match params.version.filter(|_| params.is_exact()) {
                Some(exact)
                    if shards.versions.point(exact, &point.resource).as_ref() == Some(point) =>
                {
                    exact
                }
                Some(exact) => return Err(only_the_present(exact)),
                None => shards.versions.of_answer(point),
            };
        let mut paged = Paged::new(
            Arc::clone(&gathered.snapshot),
            self.selection.members.clone(),
            self.user.clone(),
        );
        paged.gathered = Some(Arc::new(gathered));
        Ok(paged)
    }
}

/// A member, and how many of its matches to skip and to take.
type Ranges = Vec<(Placed, usize, usize)>;

/// The ranges of up to `limit` objects from `start`. If there are more: where, and how many.
fn page(gathered: &Gathered, start: Cursor, limit: usize) -> (Ranges, Option<(Cursor, usize)>) {
    let (mut ranges, mut room, mut next) = (Vec::new(), limit, None);
    for (holding, (&placed, &count)) in
        gathered.members.iter().zip(&gathered.counts).enumerate().skip(start.holding)
    {
        let skip = if holding == start.holding { start.place.min(count) } else { 0 };
        let take = room.min(count - skip);
        ranges.extend((take > 0).then_some((placed, skip, take)));
        room -= take;
        if skip + take < count {
            next.get_or_insert((Cursor { holding, place: skip + take }, 0)).1 +=
                count - skip - take;
        }
    }
    (ranges, next)
}

impl Fill for Page {
    async fn fill(&mut self, out: &mut Vec<u8>, size: usize) -> Result<bool, Failure> {
        while let Some(chunk) = self.items.next().await? {
            // The first element has a comma in front of it too.
            out.extend_from_slice(
                chunk.get(usize::from(std::mem::take(&mut self.is_empty))..).unwrap_or_default(),
            );
            if out.len() >= size {
                return Ok(true);
            }
        }
        let metadata = self.next.map_or_else(ListMeta::default, |(cursor, left)| ListMeta {
            continue_: Some(self.snapshots.hold(&self.paged, cursor)),
            remaining_item_count: left.and_then(|count| count.try_into().ok()),
            ..ListMeta::default()
        });
        Encoder::close_list(self.paged.snapshot.version, metadata, out);
        out.push(b'\n');
        Ok(false)
    }
}
