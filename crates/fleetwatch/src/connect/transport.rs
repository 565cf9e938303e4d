//! Sends requests to one cluster, with its credentials.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;

use super::{
    Connection, Kind, Settings,
    credentials::{Credentials, Presented},
    dial::Route,
    failure,
    gzip::Gzip,
    invalid,
    pool::{Pool, ResponseBody},
    profile::{Authority, Profile},
    stopped,
};
use crate::{Error, Reason, context::Tasks};

const USER_AGENT: &str = concat!("fleetwatch/", env!("CARGO_PKG_VERSION"));

/// The sockets and the credentials of one cluster.
///
/// Clones share them. Dropping the last clone and the last response ends every task, socket and
/// plugin. Cancelling the [owner](Settings::owned_by) closes the sockets at once, and fails what
/// was under way on them.
#[derive(Clone)]
pub(crate) struct Transport(Backend);

#[derive(Clone)]
enum Backend {
    Own(Arc<OwnTransport>),
    Client(Arc<kube::Client>),
    Unusable(Error),
}

struct OwnTransport {
    profile: Arc<Profile>,
    origin: Arc<str>,
    credentials: Credentials,
    pool: Pool,
    gzip: Gzip,
    tasks: Tasks,
}

impl Transport {
    /// Does no I/O. Whatever is wrong with the connection comes out of `send`.
    pub(crate) fn new(connection: &Connection, settings: &Settings) -> Self {
        Self(match &connection.kind {
            Kind::Described { profile, origin } => {
                match Route::new(&profile.server, &settings.dial) {
                    Ok(route) => Backend::Own(Arc::new(OwnTransport {
                        profile: profile.clone(),
                        origin: origin.clone(),
                        credentials: Credentials::new(profile, &route, &settings.issuers),
                        pool: Pool::new(route),
                        gzip: Gzip::new(!profile.disable_compression),
                        tasks: settings.dial.tasks.clone(),
                    })),
                    Err(error) => Backend::Unusable(error),
                }
            }
            Kind::Client(client) => Backend::Client(client.clone()),
            Kind::Unusable(error) => Backend::Unusable(error.clone()),
        })
    }

    /// Sends a request whose URI is a path and a query. Any HTTP status is `Ok`.
    ///
    /// If the credentials are refused they are refreshed and, if that changed them, the request is
    /// sent once more. Redirects are not followed, and there is no limit on the time to answer.
    pub(crate) async fn send(
        &self,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, Error> {
        match &self.0 {
            Backend::Own(own) => tokio::select! {
                biased;
                () = own.tasks.cancelled() => Err(stopped()),
                answer = Box::pin(own.send(request)) => answer.map_err(|error| own.locate(error)),
            },
            Backend::Client(client) => {
                let response =
                    client.send(request).await.map_err(|error| from_kube("no answer", &error))?;
                Ok(response.map(|body| {
                    body.map_err(|error| from_kube("the connection broke", &error)).boxed_unsync()
                }))
            }
            Backend::Unusable(error) => Err(error.clone()),
        }
    }

    /// Obtains the credentials, so that a request's time limit need not cover a plugin's.
    pub(crate) async fn prepare(&self) -> Result<(), Error> {
        let Backend::Own(own) = &self.0 else { return Ok(()) };
        own.credentials.current().await.map(drop).map_err(|error| own.locate(error))
    }

    /// Makes later requests open new connections.
    pub(crate) fn forget_connections(&self) {
        if let Backend::Own(own) = &self.0 {
            own.pool.forget_connections();
        }
    }

    /// Whether HTTP/2 is known to be in use, whose pings notice a dead connection by themselves.
    pub(crate) fn has_pings(&self) -> bool {
        matches!(&self.0, Backend::Own(own) if own.pool.is_http2())
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

/// kube's own message repeats its cause's, which may quote a plugin's output, so it is left out.
fn from_kube(action: &str, error: &kube::Error) -> Error {
    failure::describe(action, std::error::Error::source(error).unwrap_or(error))
}

impl OwnTransport {
    fn locate(&self, error: Error) -> Error {
        match error.reason() {
            Reason::InvalidKubeconfig => error.during(&self.origin),
            _ => error,
        }
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, Error> {
        let (mut head, body) = request.into_parts();
        let body = body
            .collect_bytes()
            .await
            .map_err(|error| from_kube("cannot read the request", &error))?;
        head.headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        // As in client-go, a request that says who sends it is left as it is. Anything else would
        // lend the kubeconfig's rights, or its groups, to another user.
        if !head.headers.contains_key("impersonate-user") {
            for (name, value) in &self.profile.impersonation {
                head.headers.append(name, value.clone());
            }
        }
        let asks_for_gzip = self.gzip.ask(&mut head.headers);
        let response = self.send_authenticated(Request::from_parts(head, body)).await?;
        Ok(if asks_for_gzip { self.gzip.expand(response) } else { response })
    }

    async fn send_authenticated(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<ResponseBody>, Error> {
        let presented = self.credentials.current().await?;
        if request.headers().contains_key(header::AUTHORIZATION) {
            return self.pool.send(&request, presented.tls.as_ref()).await;
        }
        let answer = self.attempt(&request, &presented).await;
        if !is_refusal(&answer) {
            return answer;
        }
        match self.credentials.instead_of(&presented).await? {
            Some(other) => {
                drop(answer);
                self.attempt(&request, &other).await
            }
            None => answer,
        }
    }

    async fn attempt(
        &self,
        request: &Request<Bytes>,
        presented: &Presented,
    ) -> Result<Response<ResponseBody>, Error> {
        let mut request = request.clone();
        if let Some(authorization) = &presented.authorization {
            request.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
        }
        let answer = self.pool.send(&request, presented.tls.as_ref()).await;
        if is_refusal(&answer) {
            self.credentials.refused(presented);
        } else if answer.is_ok() {
            self.credentials.accepted(presented);
        }
        if answer.as_ref().is_ok_and(|response| self.wants_tls(response)) {
            let address = &self.profile.server.address;
            return Err(invalid(format!(
                "{address} refuses plain HTTP; begin the server's address with https://"
            )));
        }
        answer
    }

    /// Whether a server for which the kubeconfig has TLS settings was sent plain HTTP, and has
    /// refused it. An API server's own refusals are JSON.
    fn wants_tls(&self, response: &Response<ResponseBody>) -> bool {
        let media_type = response.headers().get(header::CONTENT_TYPE);
        !self.profile.server.address.is_tls()
            && self.profile.authority != Authority::System
            && response.status() == StatusCode::BAD_REQUEST
            && media_type.is_none_or(|media_type| media_type.as_bytes().starts_with(b"text/html"))
    }
}

fn is_refusal(answer: &Result<Response<ResponseBody>, Error>) -> bool {
    match answer {
        Ok(response) => response.status() == StatusCode::UNAUTHORIZED,
        Err(error) => error.reason() == Reason::Unauthorized,
    }
}
