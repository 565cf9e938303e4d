//! A list, or one page of it, written as the client reads it.

use std::{
    io::{self, Write},
    ops::ControlFlow,
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};
use http::{HeaderValue, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;

use super::{
    CHUNK, CHUNK_ROOM, Plan, Read,
    cursor::{Cursor, Sieve},
    snapshots::{Paged, Snapshots},
    typos,
};
use crate::{
    backend::Later,
    body::{Content, Reply, Sink},
    failure::Failure,
    identity::UserKey,
    render::{Encoder, Item},
};

/// A list of less than this is sent at once and never compressed, as by a real server.
const SMALL: usize = 128 << 10;

struct Page {
    snapshots: Arc<Snapshots>,
    paged: Paged,
    cursor: Cursor,
    sieve: Sieve,
    encoder: Encoder,
    limit: usize,
    written: usize,
}

impl Read {
    pub(super) async fn list(
        self,
        snapshots: Arc<Snapshots>,
        user: UserKey,
    ) -> Result<Reply, Failure> {
        self.options.params.check_list()?;
        let (mut paged, cursor) = self.start_or_resume(&snapshots, user)?;
        let plan = self.plan(&paged.snapshot)?;
        if self.expects_one_object() {
            self.check_one_object(&paged.snapshot, &plan)?;
        }
        let Plan { filter, mut coverage } = plan;
        coverage.admit_list(self.is_strict())?;
        let sieve = match paged.found_for(&self.selection) {
            found @ Some(_) => Sieve { filter, found },
            None => {
                let sieve = self.scanner.search(&paged.snapshot, filter).await?;
                coverage.notes.extend(typos::after_search(&sieve));
                paged.found = sieve.found.clone().map(|own| (self.selection.clone().into(), own));
                sieve
            }
        };

        let mut json = Vec::new();
        let mut encoder = self.encoder(&paged.snapshot, &paged.snapshot.resource);
        encoder.open_list(&mut json);
        let limit = self.options.params.limit.unwrap_or(usize::MAX);
        let mut page = Page { snapshots, paged, cursor, sieve, encoder, limit, written: 0 };
        if !page.fill(&mut json, SMALL).await {
            return Ok(Content::whole(json).into_reply(coverage.warnings()));
        }
        let gzip = self.options.accepts_gzip;
        let content = Content::streamed(|sink| async move { page.stream(json, gzip, &sink).await });
        let mut response = content.into_reply(coverage.warnings());
        let headers = response.headers_mut();
        headers.insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        headers
            .extend(gzip.then_some((header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
        Ok(response)
    }

    fn start_or_resume(
        &self,
        snapshots: &Snapshots,
        user: UserKey,
    ) -> Result<(Paged, Cursor), Failure> {
        let (resource, members) = (&self.options.target.resource, &self.selection.members);
        if let Some(token) = &self.options.params.continuation {
            return snapshots.resume(token, resource, members);
        }
        let mut snapshot = self.snapshot()?;
        self.check_version(snapshot.version)?;
        if let Some(exact) = self.options.params.version.filter(|_| self.options.params.is_exact())
        {
            if !matches!(self.backend.after(resource, members, exact), Later::Nothing(_)) {
                return Err(Failure::expired(format!(
                    "too old resource version: {exact}: the gateway lists only the present state"
                )));
            }
            snapshot.version = exact;
        }
        Ok((Paged::new(snapshot, members.clone(), user), Cursor::default()))
    }
}

impl Page {
    async fn stream(mut self, mut json: Vec<u8>, gzip: bool, sink: &Sink) -> io::Result<()> {
        let mut gzip = gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
        let mut has_more = true;
        loop {
            match &mut gzip {
                None => sink.send(&mut json).await?,
                Some(gzip) => {
                    gzip.write_all(&json)?;
                    json.clear();
                    if !has_more {
                        gzip.try_finish()?;
                    }
                    sink.send(gzip.get_mut()).await?;
                }
            }
            if !has_more {
                return Ok(());
            }
            json.reserve(CHUNK_ROOM);
            has_more = self.fill(&mut json, CHUNK).await;
        }
    }

    /// Writes until `out` has `size` bytes or the page has ended. Returns whether it goes on.
    async fn fill(&mut self, out: &mut Vec<u8>, size: usize) -> bool {
        let Self { paged, cursor, sieve, encoder, limit, written, .. } = self;
        let mut is_cut = false;
        while cursor.step(&paged.snapshot, sieve, |_, stored| {
            is_cut = written == limit;
            if is_cut || out.len() >= size {
                return ControlFlow::Break(());
            }
            out.extend((*written > 0).then_some(b','));
            encoder.item(Item::from(stored), out);
            *written += 1;
            ControlFlow::Continue(())
        }) && !is_cut
        {
            if out.len() >= size {
                return true;
            }
            tokio::task::yield_now().await;
        }
        let metadata = if is_cut { self.continuation() } else { ListMeta::default() };
        Encoder::close_list(self.paged.snapshot.version, metadata, out);
        out.push(b'\n');
        false
    }

    fn continuation(&self) -> ListMeta {
        let selection = &self.sieve.filter.selection;
        let is_countable = selection.labels.is_empty()
            && selection.fields.is_empty()
            && selection.query.is_empty();
        let remaining =
            is_countable.then(|| self.cursor.remaining(&self.paged.snapshot, selection));
        ListMeta {
            continue_: Some(self.snapshots.hold(&self.paged, self.cursor)),
            remaining_item_count: remaining.and_then(|count| count.try_into().ok()),
            ..ListMeta::default()
        }
    }
}
