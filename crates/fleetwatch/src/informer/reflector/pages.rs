//! Reading a list, page by page.

use std::time::Duration;

use super::Upstream;
use crate::{
    Error, Reason,
    connect::{Refusal, refusal, request::within},
    context::ListPermit,
    informer::{Collection, wire::Frame},
};

/// How long a server may be silent. It ends a request after a minute with an error of its own, so
/// this is a little longer.
pub(super) const SILENCE: Duration = Duration::from_secs(70);

/// Hands every item to `each`, and returns the list's version if it has one.
pub(super) async fn read(
    upstream: &impl Upstream,
    collection: &Collection,
    page_size: Option<usize>,
    permit: &mut ListPermit,
    mut each: impl FnMut(Frame<'_>) -> Result<(), Error> + Send,
) -> Result<Option<String>, Error> {
    let mut token = None;
    loop {
        let request = collection.list(page_size, token.as_deref())?;
        let answer = async { refusal::success(upstream.send(request).await?).await };
        let mut frames = collection.list_frames(permit.during(within(SILENCE, answer)).await?);
        while let Some(bytes) = permit.during(within(SILENCE, frames.receive())).await? {
            permit.progress(bytes);
            while let Some(frame) = frames.next()? {
                match frame {
                    Frame::Error(status) => return Err(Refusal::from_event(status).into()),
                    frame => each(frame)?,
                }
            }
        }
        let end = frames.finish_list()?;
        let problem = match end.continue_token {
            None if !end.resource_version.is_empty() => return Ok(Some(end.resource_version)),
            // Without a version, only its kind tells a list from a proxy's empty answer.
            None if end.kind.is_some_and(|kind| collection.is_list_kind(&kind)) => return Ok(None),
            None => "the list has neither a resourceVersion nor the resource's kind",
            next if next == token => "the server sends the same page again and again",
            next => {
                token = next;
                continue;
            }
        };
        return Err(Error::new(Reason::InvalidResponse, problem));
    }
}
