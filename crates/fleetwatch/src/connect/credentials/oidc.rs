//! The `oidc` auth-provider: an ID token, renewed with a refresh token.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{files, grant::Grant};
use crate::{
    Error, Reason,
    connect::{
        address::{Address, Password},
        blocking,
        dial::{DialSettings, Route},
        pool::Pool,
        profile::{Oidc, Server, bearer},
        tls::{self, Tls},
    },
};

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The error codes of RFC 6749, section 5.2. Only these are shown, because anything else that a
/// provider says might repeat a token.
const ERROR_CODES: [&str; 6] = [
    "invalid_client",
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
];

/// The tokens that have replaced the kubeconfig's. They are kept in memory only.
#[derive(Default)]
pub(super) struct Session(Mutex<Option<Tokens>>);

#[derive(Clone)]
struct Tokens {
    id: String,
    refresh: String,
}

#[derive(Deserialize)]
struct Claims {
    exp: f64,
}

#[derive(Deserialize)]
struct Discovery {
    token_endpoint: String,
}

#[derive(Default, Deserialize)]
struct Answer {
    id_token: Option<String>,
    refresh_token: Option<String>,
    error: Option<String>,
}

impl Session {
    /// The present ID token, or a new one if that has expired or `is_spent`.
    pub(super) async fn grant(
        &self,
        login: &Oidc,
        is_spent: bool,
        limit: Duration,
        settings: &DialSettings,
    ) -> Result<Grant, Error> {
        let original =
            || Tokens { id: login.id_token.clone(), refresh: login.refresh_token.clone() };
        let tokens = self.0.lock().clone().unwrap_or_else(original);
        let can_refresh = !tokens.refresh.is_empty();
        match grant_of(&tokens.id) {
            Some(grant) if !(grant.is_due() || is_spent && can_refresh) => return Ok(grant),
            _ if !can_refresh => {
                return Err(refused(
                    "the OIDC id-token is missing or expired and there is no refresh-token; log in again",
                ));
            }
            _ => {}
        }
        let refreshed =
            tokio::time::timeout(limit, refresh(login, &tokens.refresh, settings)).await;
        let tokens = refreshed
            .unwrap_or_else(|_| Err(refused(format!("timed out after {limit:?}"))))
            .map_err(|error| {
                refused(format!("cannot refresh the OIDC id-token at {}: {error}", login.issuer))
            })?;
        let grant = grant_of(&tokens.id);
        *self.0.lock() = Some(tokens);
        grant.ok_or_else(|| {
            refused(format!("{} issued an id_token that is not a JWT with an expiry", login.issuer))
        })
    }
}

fn refused(message: impl AsRef<str>) -> Error {
    Error::new(Reason::Unauthorized, message)
}

/// Only the expiry is read. Checking the signature is the API server's job.
fn grant_of(id_token: &str) -> Option<Grant> {
    let claims = URL_SAFE_NO_PAD.decode(id_token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let Claims { exp } = serde_json::from_slice(&claims).ok()?;
    Some(Grant::new(Some(bearer(id_token).ok()?), None, Timestamp::from_second(exp as i64).ok()))
}

async fn refresh(
    login: &Oidc,
    refresh_token: &str,
    settings: &DialSettings,
) -> Result<Tokens, Error> {
    let mut discovery = Request::new(Bytes::new());
    *discovery.uri_mut() = Uri::from_static("/.well-known/openid-configuration");
    let (status, body) = fetch(&login.issuer, discovery, login, settings).await?;
    let Discovery { token_endpoint } = serde_json::from_slice(&body).map_err(|_| {
        refused(format!("its discovery document ({status}) names no token_endpoint"))
    })?;
    let (origin, path) = split(&token_endpoint)
        .filter(|(origin, _)| origin.is_tls() || !login.issuer.is_tls())
        .ok_or_else(|| refused("its token_endpoint is not an https URL"))?;

    // Providers differ on where the client's name and secret belong, so both places are tried.
    let mut fault = String::new();
    for in_header in [true, false] {
        let request = token_request(&path, login, refresh_token, in_header);
        let (status, body) = fetch(&origin, request, login, settings).await?;
        let answer: Answer = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            let id = answer.id_token.ok_or_else(|| refused("the answer has no id_token"))?;
            let refresh = answer.refresh_token.filter(|token| !token.is_empty());
            return Ok(Tokens { id, refresh: refresh.unwrap_or_else(|| refresh_token.to_owned()) });
        }
        fault = match answer.error.filter(|code| ERROR_CODES.contains(&code.as_str())) {
            Some(code) => format!("it answered {code}; log in again"),
            None => format!("it answered {status}"),
        };
    }
    Err(refused(fault))
}

fn split(url: &str) -> Option<(Address, Uri)> {
    let uri: Uri = url.parse().ok()?;
    let (origin, _) = Address::parse(&format!("{}://{}", uri.scheme()?, uri.authority()?)).ok()?;
    Some((origin, uri.path_and_query()?.clone().into()))
}

fn token_request(path: &Uri, login: &Oidc, refresh_token: &str, in_header: bool) -> Request<Bytes> {
    let mut request = Request::new(Bytes::new());
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "refresh_token").append_pair("refresh_token", refresh_token);
    if in_header {
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect();
        let client =
            Password { user: encode(&login.client_id), password: encode(&login.client_secret) };
        request.headers_mut().insert(header::AUTHORIZATION, client.header());
    } else {
        form.append_pair("client_id", &login.client_id);
        if !login.client_secret.is_empty() {
            form.append_pair("client_secret", &login.client_secret);
        }
    }
    *request.method_mut() = Method::POST;
    *request.uri_mut() = path.clone();
    *request.body_mut() = form.finish().into();
    request.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/x-www-form-urlencoded"),
    );
    request
}

async fn fetch(
    address: &Address,
    request: Request<Bytes>,
    login: &Oidc,
    settings: &DialSettings,
) -> Result<(StatusCode, Bytes), Error> {
    let route =
        Route::new(&Server { address: address.clone(), tls_name: None, proxy: None }, settings)?;
    let mut secure = None;
    if route.needs_tls() {
        let authority = login.authority.clone();
        let roots = blocking(move || files::roots(&authority, tls::certificates)).await??;
        secure = Some(Tls {
            config: tls::config(&roots, None, &settings.system_roots).await?,
            generation: 0,
        });
    }
    let (head, body) = Pool::new(route).send(&request, secure.as_ref()).await?.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
    let body = body.map_err(|error| refused(format!("cannot read the answer: {error}")))?;
    Ok((head.status, body.to_bytes()))
}
