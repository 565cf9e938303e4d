//! Writes this replica's objects of a list, as the reader is to see them.

use std::{io, ops::ControlFlow, sync::Arc};

use super::Parts;
use crate::{
    body::{Content, Sink},
    failure::Failure,
    handlers::read::{
        CHUNK, CHUNK_ROOM, Read,
        cursor::{Cursor, Matches},
        protocol::{END_OF_RANGE, Form, Items, Range},
    },
    render::{self, Encoder, Item},
    store::Snapshot,
    version::Version,
};

struct ItemWriter {
    read: Read,
    snapshot: Arc<Snapshot>,
    matching: Matches,
    encoder: Encoder,
    version: Version,
    form: Form,
}

impl Parts {
    pub(super) fn items(
        &self,
        Items { id, version, form, ranges }: Items,
    ) -> Result<Content, Failure> {
        let (read, snapshot, matching) = self.selected(id)?;
        let encoder = read.encoder(&snapshot, &snapshot.resource);
        let mut writer = ItemWriter { read, snapshot, matching, encoder, version, form };
        Ok(Content::streamed(|sink| async move {
            for range in ranges {
                writer.send(range, &sink).await?;
                sink.send(&mut END_OF_RANGE.to_vec()).await?;
            }
            Ok(())
        }))
    }
}

impl ItemWriter {
    async fn send(
        &mut self,
        Range { member, mut skip, mut take }: Range,
        sink: &Sink,
    ) -> io::Result<()> {
        let Self { read, snapshot, matching, encoder, version, form } = self;
        let (mut cursor, mut out) = (Cursor { holding: member, place: 0 }, Vec::new());
        let mut has_more = true;
        while has_more && take > 0 && cursor.holding == member {
            has_more = cursor.step(snapshot, matching, |at, stored| {
                if at.holding != member || take == 0 || out.len() >= CHUNK {
                    return ControlFlow::Break(());
                }
                if skip > 0 {
                    skip -= 1;
                    return ControlFlow::Continue(());
                }
                let item = Item { version: *version, ..Item::from(stored) };
                match form {
                    Form::Elements => {
                        out.push(b',');
                        encoder.item(item, &mut out);
                    }
                    // A single object states its own kind, which need not be the leading one.
                    Form::Single => {
                        read.encoder(snapshot, stored.object.resource()).single(item, &mut out)
                    }
                    Form::AddedEvents => {
                        render::event("ADDED", &mut out, |out| encoder.single(item, out))
                    }
                }
                take -= 1;
                ControlFlow::Continue(())
            });
            if out.len() >= CHUNK {
                sink.send(&mut out).await?;
                out.reserve(CHUNK_ROOM);
            } else {
                tokio::task::yield_now().await;
            }
        }
        sink.send(&mut out).await
    }
}
