//! Requests for collections.

use std::time::Duration;

use fleetwatch_protobuf::Converter;
use http::{Request, Response};
use kube::client::Body;

use super::{frames::Frames, protobuf::Protobuf, wire::Decoder};
use crate::{
    Error, ResourceInfo, Watch,
    connect::{
        ResponseBody,
        request::{self, JSON, PROTOBUF},
    },
};

/// The objects that one watch selects of one resource.
#[derive(Clone, Debug)]
pub(crate) struct Collection {
    pub(crate) resource: ResourceInfo,
    /// With at most one namespace.
    pub(crate) watch: Watch,
    /// `None` asks for JSON alone.
    pub(crate) protobuf: Option<Protobuf>,
}

impl Collection {
    /// A request for one page of a list. It names no resource version, which makes the list
    /// consistent. A list at version `0` may be stale, and so could bring back deleted objects.
    pub(crate) fn list(
        &self,
        limit: Option<usize>,
        token: Option<&str>,
    ) -> Result<Request<Body>, Error> {
        let limit = limit.map(|limit| limit.to_string());
        self.request(
            "PartialObjectMetadataList",
            &[("limit", limit.as_deref()), ("continue", token)],
        )
    }

    /// A request for a watch from `version`, where an empty version means from now. With `None` it
    /// is a request for a streaming list.
    pub(crate) fn follow(
        &self,
        version: Option<&str>,
        time: Duration,
    ) -> Result<Request<Body>, Error> {
        let streaming = |value| version.is_none().then_some(value);
        self.request(
            "PartialObjectMetadata",
            &[
                ("watch", Some("true")),
                ("allowWatchBookmarks", Some("true")),
                ("timeoutSeconds", Some(&time.as_secs().to_string())),
                ("resourceVersion", version),
                ("sendInitialEvents", streaming("true")),
                ("resourceVersionMatch", streaming("NotOlderThan")),
            ],
        )
    }

    pub(crate) fn is_list_kind(&self, kind: &str) -> bool {
        let item = kind.strip_suffix("List");
        item == Some(self.resource.kind()) || item == Some("PartialObjectMetadata")
    }

    pub(crate) fn list_frames(&self, response: Response<ResponseBody>) -> Frames {
        let json = Protobuf::json_of(self.protobuf.as_ref(), response, Converter::list);
        Frames::new(json, Decoder::list(&self.resource, self.watch.projection()))
    }

    pub(crate) fn watch_frames(&self, response: Response<ResponseBody>) -> Frames {
        let json = Protobuf::json_of(self.protobuf.as_ref(), response, Converter::watch);
        Frames::new(json, Decoder::watch(&self.resource, self.watch.projection()))
    }

    fn request(
        &self,
        metadata_kind: &str,
        parameters: &[(&str, Option<&str>)],
    ) -> Result<Request<Body>, Error> {
        let scope = self.watch.scope();
        let (labels, fields) = (scope.labels().to_string(), scope.fields().to_string());
        let selectors = [("labelSelector", Some(&*labels)), ("fieldSelector", Some(&*fields))];
        let pairs = parameters.iter().chain(&selectors).filter_map(|(name, value)| {
            value.filter(|value| !value.is_empty()).map(|value| (name, value))
        });
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let path = self.resource.path(scope.namespaces().first().map(String::as_str), None);
        request::get(format!("{path}?{query}"), &self.accept(metadata_kind))
    }

    /// A server takes the first media type that it has, and every server has the last.
    fn accept(&self, metadata_kind: &str) -> String {
        let metadata = format!(";as={metadata_kind};g=meta.k8s.io;v=v1");
        match (self.protobuf.is_some(), self.watch.projection().is_metadata_only()) {
            (false, false) => JSON.to_owned(),
            (true, false) => format!("{PROTOBUF},{JSON}"),
            (false, true) => format!("{JSON}{metadata},{JSON}"),
            (true, true) => format!("{PROTOBUF}{metadata},{JSON}{metadata},{JSON}"),
        }
    }
}
