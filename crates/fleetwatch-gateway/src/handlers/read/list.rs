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
    cursor::{Cursor, Matches},
    snapshots::{Paged, Snapshots},
    typos,
};
use crate::{
    backend::Later,
    body::{Content, Reply, Sink},
    failure::Failure,
    render::{Encoder, Item},
    version::Version,
};

/// A list of less than this is sent at once and never compressed, as by a real server.
const SMALL: usize = 128 << 10;

/// The items of one page, and its end.
pub(super) trait Fill: Send + 'static {
    /// Writes until `out` has `size` bytes or the page has ended. Returns whether it goes on.
    fn fill(
        &mut self,
        out: &mut Vec<u8>,
        size: usize,
    ) -> impl Future<Output = Result<bool, Failure>> + Send;
}

struct Page {
    snapshots: Arc<Snapshots>,
    paged: Paged,
    cursor: Cursor,
    matching: Matches,
    encoder: Encoder,
    limit: usize,
    written: usize,
}

impl Read {
    pub(super) async fn list(self, snapshots: Arc<Snapshots>) -> Result<Reply, Failure> {
        self.options.params.check_list()?;
        let (mut paged, cursor) = self.start_or_resume(&snapshots)?;
        let plan = self.plan(&paged.snapshot)?;
        if self.expects_one_object() {
            self.check_one_object(&paged.snapshot, &plan.coverage)?;
        }
        let Plan { filter, mut coverage } = plan;
        coverage.check_can_list(self.is_strict())?;
        let matching = match paged.found_for(&self.selection) {
            found @ Some(_) => Matches { filter, found },
            None => {
                let matching = self.scanner.search(&paged.snapshot, filter).await?;
                coverage.notes.extend(typos::after_search(matching.found.as_deref()));
                paged.found =
                    matching.found.clone().map(|own| (self.selection.clone().into(), own));
                matching
            }
        };

        let mut json = Vec::new();
        let mut encoder = self.encoder(&paged.snapshot, &paged.snapshot.resource);
        encoder.open_list(&mut json);
        let limit = self.options.params.limit.unwrap_or(usize::MAX);
        let page = Page { snapshots, paged, cursor, matching, encoder, limit, written: 0 };
        self.send_list(json, page, coverage.warnings()).await
    }

    /// Answers with `json`, which opens the list, and then with all that `page` writes.
    pub(super) async fn send_list(
        &self,
        mut json: Vec<u8>,
        mut page: impl Fill,
        warnings: Vec<HeaderValue>,
    ) -> Result<Reply, Failure> {
        if !page.fill(&mut json, SMALL).await? {
            return Ok(Content::whole(json).into_reply(warnings));
        }
        let gzip = self.options.accepts_gzip;
        let content =
            Content::streamed(|sink| async move { stream(page, json, gzip, &sink).await });
        let mut response = content.into_reply(warnings);
        let headers = response.headers_mut();
        headers.insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        headers
            .extend(gzip.then_some((header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
        Ok(response)
    }

    fn start_or_resume(&self, snapshots: &Snapshots) -> Result<(Paged, Cursor), Failure> {
        let (resource, members) = (&self.options.target.resource, &self.selection.members);
        if let Some(token) = &self.options.params.continuation {
            return snapshots.resume(token, resource, members);
        }
        let mut snapshot = self.snapshot()?;
        self.check_version(snapshot.version)?;
        if let Some(exact) = self.options.params.version.filter(|_| self.options.params.is_exact())
        {
            if !matches!(self.backend.after(resource, members, exact), Later::Nothing(_)) {
                return Err(only_the_present(exact));
            }
            snapshot.version = exact;
        }
        Ok((Paged::new(Arc::new(snapshot), members.clone(), self.user.clone()), Cursor::default()))
    }
}

pub(super) fn only_the_present(exact: Version) -> Failure {
    Failure::expired(format!(
        "too old resource version: {exact}: the gateway lists only the present state"
    ))
}

async fn stream(mut page: impl Fill, mut json: Vec<u8>, gzip: bool, sink: &Sink) -> io::Result<()> {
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
        has_more = page
            .fill(&mut json, CHUNK)
            .await
            .map_err(|failure| io::Error::other(failure.message()))?;
    }
}

impl Fill for Page {
    async fn fill(&mut self, out: &mut Vec<u8>, size: usize) -> Result<bool, Failure> {
        let Self { paged, cursor, matching, encoder, limit, written, .. } = self;
        let mut is_cut = false;
        while cursor.step(&paged.snapshot, matching, |_, stored| {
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
                return Ok(true);
            }
            tokio::task::yield_now().await;
        }
        let metadata = if is_cut { self.continuation() } else { ListMeta::default() };
        Encoder::close_list(self.paged.snapshot.version, metadata, out);
        out.push(b'\n');
        Ok(false)
    }
}

impl Page {
    fn continuation(&self) -> ListMeta {
        let selection = &self.matching.filter.selection;
        let remaining = (!selection.has_selectors())
            .then(|| self.cursor.remaining(&self.paged.snapshot, selection));
        ListMeta {
            continue_: Some(self.snapshots.hold(&self.paged, self.cursor)),
            remaining_item_count: remaining.and_then(|count| count.try_into().ok()),
            ..ListMeta::default()
        }
    }
}
