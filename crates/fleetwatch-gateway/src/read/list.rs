//! A list, or one page of it, written as the client reads it.

use std::{
    io::{self, Write},
    ops::ControlFlow,
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};
use http::{HeaderValue, Response, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use tokio::sync::OwnedSemaphorePermit;

use super::{CHUNK, CHUNK_ROOM, Plan, Read, cursor::Cursor, snapshots::Paged};
use crate::{
    Body,
    body::Sink,
    encode::{Encoder, Item},
    failure::Failure,
    gateway::Shared,
    selection::Filter,
};

/// A list of less than this is sent at once and never compressed, as by a real server.
const SMALL: usize = 128 << 10;

struct Page {
    shared: Arc<Shared>,
    paged: Paged,
    cursor: Cursor,
    filter: Filter,
    encoder: Encoder,
    limit: usize,
    written: usize,
}

impl Read {
    pub(super) async fn list(
        self,
        gzip: bool,
        permit: OwnedSemaphorePermit,
    ) -> Result<Response<Body>, Failure> {
        self.params.check_list()?;
        let (paged, cursor) = self.start_or_resume()?;
        let Plan { filter, mut encoder, coverage } = self.plan(&paged.snapshot)?;
        coverage.admit_list(self.is_strict())?;

        let mut json = Vec::new();
        encoder.open_list(&mut json);
        let (shared, limit) = (self.shared, self.params.limit.unwrap_or(usize::MAX));
        let mut page = Page { shared, paged, cursor, filter, encoder, limit, written: 0 };
        if !page.fill(&mut json, SMALL).await {
            return Ok(Body::whole(json).into_response(coverage.warnings()));
        }
        let body = Body::streamed(|sink| async move {
            let _permit = permit;
            page.stream(json, gzip, &sink).await
        });
        let mut response = body.into_response(coverage.warnings());
        let headers = response.headers_mut();
        headers.insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        headers
            .extend(gzip.then_some((header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
        Ok(response)
    }

    fn start_or_resume(&self) -> Result<(Paged, Cursor), Failure> {
        let (resource, members) = (&self.target.resource, &self.selection.members);
        if let Some(token) = &self.params.continuation {
            return self.shared.snapshots.resume(token, resource, members);
        }
        let mut snapshot = self.snapshot()?;
        self.check_version(snapshot.version)?;
        if let Some(exact) = self.params.version.filter(|_| self.params.is_exact()) {
            let index = self.shared.index.read();
            if index.log.after(resource, exact).is_none_or(|mut later| later.next().is_some()) {
                return Err(Failure::expired(format!(
                    "too old resource version: {exact}: the gateway lists only the present state"
                )));
            }
            snapshot.version = exact;
        }
        Ok((Paged::new(snapshot, members.clone()), Cursor::default()))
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
        let Self { shared, paged, cursor, filter, encoder, limit, written } = self;
        let mut is_cut = false;
        let filter = (&*filter, &shared.counters.objects_unpacked);
        while cursor.step(&paged.snapshot, filter, |stored| {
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
        let selection = &self.filter.selection;
        let is_countable = selection.labels.is_empty() && selection.fields.is_empty();
        let remaining =
            is_countable.then(|| self.cursor.remaining(&self.paged.snapshot, selection));
        ListMeta {
            continue_: Some(self.shared.snapshots.hold(&self.paged, self.cursor)),
            remaining_item_count: remaining.and_then(|count| count.try_into().ok()),
            ..ListMeta::default()
        }
    }
}
