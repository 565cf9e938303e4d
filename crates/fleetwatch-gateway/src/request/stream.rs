//! A request for a pod's log, a shell or a port.

use http::{Method, request::Parts};

use super::Target;
use crate::{failure::Failure, pass_through::Subresource};

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) subresource: Subresource,
    /// Only those that the subresource takes, decoded and in their order.
    pub(crate) parameters: Vec<(String, String)>,
}

impl Stream {
    /// The subresource, if the path is exactly that of a pod's stream.
    pub(super) fn subresource(target: &Target) -> Option<Subresource> {
        let (resource, version) = (&target.resource.resource, &*target.resource.version);
        let is_pod = (resource.group(), version, resource.plural()) == ("", "v1", "pods");
        let is_plain = target.namespace.is_some() && !target.watch && !target.has_more;
        Subresource::named(target.subresource.as_deref()?).filter(|_| is_pod && is_plain)
    }

    pub(super) fn parse(
        subresource: Subresource,
        target: &Target,
        parts: &Parts,
    ) -> Result<Self, Failure> {
        let takes_post = subresource != Subresource::Log;
        if parts.method != Method::GET && !(parts.method == Method::POST && takes_post) {
            let (name, method) = (subresource.as_str(), &parts.method);
            return Err(Failure::not_allowed(format!("pods/{name} does not take {method}")));
        }
        let mut segments = target.namespace.iter().chain(&target.name);
        if let Some(odd) =
            segments.find(|own| own.starts_with('.') || own.contains(['/', '\\', '%']))
        {
            return Err(Failure::bad_request(format!("{odd:?} cannot name a namespace or a pod")));
        }
        let all = form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes()).into_owned();
        let parameters = all.filter(|(key, _)| subresource.parameters().contains(&&**key));
        Ok(Self { subresource, parameters: parameters.collect() })
    }

    /// What an `exec` runs. Arguments can hold credentials, so it ends at the first space or `=`,
    /// in case a whole command line was sent as one word.
    pub(crate) fn program(&self) -> Option<&str> {
        let (_, command) = self.parameters.iter().find(|(key, _)| key == "command")?;
        command.trim_start().split(|c: char| c.is_whitespace() || c == '=').next()
    }
}
