//! The private parsers, for the targets in `fuzz/`. This is no part of the API.

use std::sync::Arc;

use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::core::ApiResource;

use crate::{
    Error, Object, Projection, ResourceInfo,
    informer::wire::{Decoder, Frame},
    object::Packer,
};

/// What a response answers.
#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// One page of a list.
    List,
    /// A watch.
    Watch,
}

/// What was made of a response.
#[derive(Debug, Default)]
pub struct Decoded {
    /// The objects that were not skipped.
    pub objects: Vec<Object>,
    /// A description of each frame, and of the end.
    pub transcript: Vec<String>,
    /// Whether the response ended without an error.
    pub is_complete: bool,
}

/// Builds a projection.
pub fn projection(
    metadata_only: bool,
    keep_managed_fields: bool,
    pointers: &[&str],
) -> Result<Projection, Error> {
    let mut projection = Projection::default();
    if metadata_only {
        projection = projection.metadata_only();
    }
    if keep_managed_fields {
        projection = projection.keep_managed_fields();
    }
    pointers.iter().try_fold(projection, |projection, pointer| projection.drop_field(pointer))
}

/// Packs one pod.
pub fn pack(json: &[u8], projection: &Projection) -> Result<Object, Error> {
    packer(projection.clone()).pack_json(json)
}

/// Decodes a response that holds pods, with the default projection.
pub fn decode<'a>(request: Request, chunks: impl IntoIterator<Item = &'a [u8]>) -> Decoded {
    let mut decoded = Decoded::default();
    let end = decoded.read(request, chunks);
    decoded.transcript.push(format!("{end:?}"));
    decoded.is_complete = end.is_ok();
    decoded
}

impl Decoded {
    fn read<'a>(
        &mut self,
        request: Request,
        chunks: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<(), Error> {
        let mut packer = packer(Projection::default());
        let mut decoder = match request {
            Request::List => Decoder::list(&pods(), &Projection::default()),
            Request::Watch => Decoder::watch(&pods(), &Projection::default()),
        };
        for chunk in chunks {
            decoder.push(Bytes::copy_from_slice(chunk));
            while let Some(frame) = decoder.next()? {
                self.transcript.push(format!("{frame:?}"));
                if let Frame::Object(_, scanned) = frame {
                    self.transcript.push(scanned.digest().to_string());
                    self.objects.push(packer.pack(&scanned));
                }
            }
        }
        match request {
            Request::List => self.transcript.push(format!("{:?}", decoder.finish_list()?)),
            Request::Watch => decoder.finish_watch()?,
        }
        Ok(())
    }
}

fn pods() -> ResourceInfo {
    ResourceInfo::plain(&ApiResource::erase::<Pod>(&()), true)
}

fn packer(projection: Projection) -> Packer {
    Packer::new(&Arc::default(), "fuzz".into(), pods(), projection)
}
