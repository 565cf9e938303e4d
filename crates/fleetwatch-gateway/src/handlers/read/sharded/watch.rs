//! A watch, merged from each replica's changes and numbered by this one.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    future::try_join_all,
    stream::{self, BoxStream, SelectAll},
};
use memchr::memmem;
use tokio::time::{Instant, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    body::{Content, Reply, Sink},
    failure::Failure,
    handlers::read::{
        Read,
        gathered::Gathered,
        protocol::{self, Follow, Form, Purpose, Tag},
        too_old, typos,
        watch::{BOOKMARK_PERIOD, LAST_BOOKMARK_TIME, Watches},
    },
    identity::Identity,
    json,
    members::Members,
    render::{self, Encoder},
    shards::{CallError, Chunks, Disposition, Point, Shards, SourceWatch},
    stats::Counters,
    version::Version,
};

/// The chunks of every replica, each with the index of its position.
type Changes = SelectAll<BoxStream<'static, (usize, Result<Bytes, CallError>)>>;

struct Watcher {
    shards: Arc<Shards>,
    counters: Arc<Counters>,
    encoder: Encoder,
    has_bookmarks: bool,
    /// Set if the client expects one object. It holds that object's member, once one has it.
    only_member: Option<Option<String>>,
    /// Everything up to here has been written.
    point: Point,
    /// The last version that the client was given, which it will resume from.
    last: Option<(Version, Point)>,
    out: Vec<u8>,
}

/// Why a watch cannot go on.
enum End {
    Failed(Failure),
    /// A replica's own ERROR event has been written.
    Relayed,
    Stalled(io::Error),
}

impl Read {
    pub(in crate::handlers::read) async fn watch_sharded(
        self,
        shards: Arc<Shards>,
        watches: &Watches,
        identity: &Identity,
    ) -> Result<Reply, Failure> {
        let (params, draining) = (&self.options.params, watches.draining.clone());
        params.check_watch()?;
        if draining.is_cancelled() {
            return Err(Failure::shutting_down());
        }
        let mut gathered = self.gather(&shards, self.options.shape.has_whole_objects()).await?;
        let only_member = self
            .expects_one_object()
            .then(|| self.check_one_object(&gathered.snapshot, &gathered.coverage));
        let (only_member, lists) =
            (only_member.transpose()?, params.initial_events.unwrap_or(params.version.is_none()));
        match lists {
            true => gathered.coverage.check_can_list(self.is_strict())?,
            false => gathered.coverage.check_can_send_changes(self.is_strict())?,
        }
        let (found, _) = gathered.select(Purpose::Watch { lists }).await?;
        gathered.coverage.notes.extend(typos::after_search(Some(&found)));

        let start = self.check_version(shards.versions.last()).and_then(|()| {
            match params.version.filter(|_| !lists) {
                Some(version) => shards
                    .versions
                    .point(version, &gathered.point.resource)
                    .ok_or_else(|| too_old(version)),
                None => Ok(gathered.point.clone()),
            }
        });
        let mut watcher = Watcher {
            encoder: self.encoder(&gathered.snapshot, &gathered.snapshot.resource),
            counters: Arc::clone(&self.counters),
            has_bookmarks: params.bookmarks,
            point: gathered.point.clone(),
            last: None,
            out: Vec::new(),
            only_member,
            shards,
        };
        let (lifetime, warnings) =
            (identity.watch_lifetime(params.timeout), gathered.coverage.warnings());
        let initial = lists.then_some(params.initial_events == Some(true) && params.bookmarks);
        let content = Content::streamed(|sink| async move {
            match start {
                Ok(point) => watcher.point = point,
                Err(failure) => return watcher.expire(&failure, &sink).await,
            }
            watcher.run(gathered, initial, (lifetime, draining), &sink).await
        });
        Ok(content.into_reply(warnings))
    }
}

impl Watcher {
    /// `initial` is set if it begins with the present objects, and says whether to mark their end.
    async fn run(
        &mut self,
        gathered: Gathered,
        initial: Option<bool>,
        (lifetime, draining): (Duration, CancellationToken),
        sink: &Sink,
    ) -> io::Result<()> {
        let mut over = pin!(draining.run_until_cancelled(sleep(lifetime)));
        // A client that is cut off among the initial events must not be able to resume from their version.
        let initial = initial.map(|marks_end| (self.shards.versions.reserve(), marks_end));
        if let Some((version, marks_end)) = initial {
            tokio::select! {
                biased;
                // After a clean end the client would resume, and never hear of the other objects.
                _ = &mut over => return Err(io::Error::other("the watch ended within its list")),
                sent = self.send_initial(&gathered, version, marks_end, sink) => sent?,
            }
        }
        let mut is_sent = true;
        tokio::select! {
            biased;
            _ = over => {}
            Err(end) = self.follow(gathered, &mut is_sent, sink) => return match end {
                End::Failed(failure) => self.expire(&failure, sink).await,
                End::Relayed => sink.send(&mut self.out).await,
                End::Stalled(error) => Err(error),
            },
        }
        if self.last.is_none() && is_sent {
            self.last = initial.map(|(version, _)| (version, self.point.clone()));
        }
        if self.has_bookmarks && is_sent {
            self.bookmark(false);
            let _ = tokio::time::timeout(LAST_BOOKMARK_TIME, sink.send(&mut self.out)).await;
        }
        Ok(())
    }

    async fn send_initial(
        &mut self,
        gathered: &Gathered,
        version: Version,
        marks_end: bool,
        sink: &Sink,
    ) -> io::Result<()> {
        let mut items = gathered.items(version, Form::AddedEvents, &gathered.everything()).await?;
        while let Some(chunk) = items.next().await? {
            sink.send(&mut chunk.into()).await?;
        }
        if marks_end {
            self.bookmark(true);
        }
        sink.send(&mut self.out).await
    }

    /// `is_sent` says whether all that has been written has also been handed to the sink.
    async fn follow(
        &mut self,
        gathered: Gathered,
        is_sent: &mut bool,
        sink: &Sink,
    ) -> Result<Infallible, End> {
        let mut sources =
            self.watch_sources(gathered.selection.members.clone()).ok_or_else(moved)?;
        let mut changes = self.open(&gathered, &sources).await?;
        drop(gathered);
        let mut bookmarks = interval_at(Instant::now() + BOOKMARK_PERIOD, BOOKMARK_PERIOD);
        loop {
            tokio::select! {
                biased;
                () = sources.broken() => return Err(moved()),
                _ = bookmarks.tick(), if self.has_bookmarks => self.bookmark(false),
                Some((peer, chunk)) = changes.next() => self.take(peer, &chunk?, &mut sources)?,
            }
            *is_sent = false;
            sink.send(&mut self.out).await.map_err(End::Stalled)?;
            *is_sent = true;
        }
    }

    fn watch_sources(&self, members: Members) -> Option<SourceWatch> {
        let (Point { resource, epoch, positions }, Shards { sources, mirror, .. }) =
            (&self.point, &*self.shards);
        let peers = positions.iter().map(|(peer, _)| *peer).collect();
        sources.watch(resource, members, peers, *epoch, |peer| mirror.peer(peer).is_some())
    }

    async fn open(&self, gathered: &Gathered, sources: &SourceWatch) -> Result<Changes, End> {
        let (sources, mirror, question) =
            (sources.sources(), &self.shards.mirror, &gathered.question);
        let open = async |(at, &(id, position)): (usize, &_)| {
            let elsewhere = sources.iter().filter(|(_, source)| {
                *source != id && self.point.positions.iter().any(|own| own.0 == *source)
            });
            let except = elsewhere.map(|(member, _)| member.to_string()).collect();
            let peer = mirror.peer(id).ok_or_else(moved)?;
            let answer = peer
                .call(protocol::FOLLOW, &Follow { question: question.clone(), position, except })
                .await?;
            let next = move |mut answer: Chunks| async move {
                Some(((at, answer.require().await), answer))
            };
            Ok::<_, End>(stream::unfold(answer, next).boxed())
        };
        Ok(stream::select_all(
            try_join_all(self.point.positions.iter().enumerate().map(open)).await?,
        ))
    }

    /// Takes in one replica's events, each of which is two lines: a tag, and the event itself.
    fn take(&mut self, peer: usize, chunk: &[u8], sources: &mut SourceWatch) -> Result<(), End> {
        let mut lines = chunk.split_inclusive(|byte| *byte == b'\n');
        while let Some((tag, event)) = lines.next().zip(lines.next()) {
            let (member, version, own_version) =
                match serde_json::from_slice(tag).map_err(CallError::from)? {
                    Tag::Change { member, version, own_version } => (member, version, own_version),
                    Tag::Bookmark(version) => {
                        self.point.positions[peer].1 = version;
                        continue;
                    }
                    Tag::Error(code) => {
                        self.counters.count_failure(code);
                        self.out.extend_from_slice(event);
                        return Err(End::Relayed);
                    }
                };
            let disposition = sources.classify(&member, self.point.positions[peer].0, own_version);
            let is_another = |only: &mut Option<String>| {
                *only.get_or_insert_with(|| member.to_string()) != member
            };
            if disposition == Disposition::Expire
                || (disposition == Disposition::Deliver
                    && self.only_member.as_mut().is_some_and(is_another))
            {
                return Err(moved());
            }
            (self.point.positions[peer].1, self.point.epoch) = (version, sources.epoch);
            if disposition == Disposition::Deliver {
                let own = self.shards.versions.of_event(&self.point);
                renumber(event, version, own, &mut self.out);
                self.last = Some((own, self.point.clone()));
                self.counters.events_sent.increment();
            }
        }
        Ok(())
    }

    fn bookmark(&mut self, is_end: bool) {
        let version = self.shards.versions.of_answer(&self.point);
        render::event("BOOKMARK", &mut self.out, |out| self.encoder.bookmark(version, is_end, out));
        self.last = Some((version, self.point.clone()));
    }

    async fn expire(&mut self, failure: &Failure, sink: &Sink) -> io::Result<()> {
        self.counters.count_failure(failure.code());
        render::event("ERROR", &mut self.out, |out| json::append(out, &failure.status()));
        sink.send(&mut self.out).await
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.last.iter().for_each(|(version, point)| self.shards.versions.keep(*version, point));
    }
}

impl From<CallError> for End {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(failure) if failure.code() != 503 => Self::Failed(failure),
            _ => Self::Failed(Failure::expired(
                "a replica that the watch was following has stopped; list again",
            )),
        }
    }
}

fn moved() -> End {
    End::Failed(Failure::expired("a member is now read from another replica; list again"))
}

/// Copies an event, with this replica's version in place of the other's. A table has it twice. No
/// object can hold that text by itself, since the other's versions end in a random tag.
fn renumber(event: &[u8], old: Version, new: Version, out: &mut Vec<u8>) {
    let [old, new] = [old, new].map(|version| format!(r#""resourceVersion":"{version}""#));
    let mut copied = 0;
    for at in memmem::find_iter(event, &old) {
        out.extend_from_slice(&event[copied..at]);
        out.extend_from_slice(new.as_bytes());
        copied = at + old.len();
    }
    out.extend_from_slice(&event[copied..]);
}
