//! The `oidc` auth-provider. A ServiceAccount's token stands in for an ID token: both are JWTs.

use std::sync::Arc;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use fleetwatch::Reason;
use fleetwatch_tests::connection;
use futures::future::try_join_all;
use http::Response;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testkit::{PAGED, local};

use crate::transport::{assert_says, failure, front::Front, username};

pub(crate) struct Provider {
    front: Front,
    /// The refresh tokens that were presented.
    presented: Arc<Mutex<Vec<String>>>,
}

/// A token that no server accepts.
pub(crate) fn jwt(expiry: u64) -> String {
    format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

impl Provider {
    /// Takes `refresh-0` for the first of `id_tokens` and `refresh-1`, that for the second, and so on.
    pub(crate) async fn start(id_tokens: Vec<String>) -> Self {
        let presented = Arc::<Mutex<Vec<String>>>::default();
        let seen = presented.clone();
        let front = Front::start(&["http/1.1"], move |request| {
            let (id_tokens, seen) = (id_tokens.clone(), seen.clone());
            async move {
                let (head, body) = request.into_parts();
                let form = String::from_utf8_lossy(&body.collect_bytes().await.expect("a body")).into_owned();
                let refresh = form.split('&').find_map(|pair| pair.strip_prefix("refresh_token=")).unwrap_or_default();
                let turn = refresh.strip_prefix("refresh-").and_then(|turn| turn.parse::<usize>().ok());
                seen.lock().extend((!refresh.is_empty()).then(|| refresh.to_owned()));
                let (status, answer) = match (head.uri.path(), turn) {
                    ("/realm/.well-known/openid-configuration", _) => {
                        let host = head.headers["host"].to_str().expect("a host");
                        (200, json!({"token_endpoint": format!("https://{host}/token")}))
                    }
                    ("/token", Some(turn)) => {
                        let next = format!("refresh-{}", turn + 1);
                        (200, json!({"access_token": "a", "id_token": id_tokens[turn], "refresh_token": next}))
                    }
                    _ => (400, json!({"error": "invalid_grant", "error_description": form})),
                };
                let response = Response::builder().status(status).header("content-type", "application/json");
                response.body(answer.to_string().into_bytes().into()).expect("a response")
            }
        })
        .await;
        Self { front, presented }
    }

    /// A kubeconfig's `user` stanza.
    pub(crate) fn user(&self, id_token: &str, refresh_token: &str) -> Value {
        json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": format!("https://{}/realm", self.front.address),
            "idp-certificate-authority-data": STANDARD.encode(&self.front.ca),
            "client-id": "kubernetes",
            "id-token": id_token,
            "refresh-token": refresh_token,
        }}})
    }
}

#[tokio::test]
async fn each_refresh_token_is_spent_once_on_expiry_or_refusal() {
    let cluster = local(PAGED).await;
    let user = cluster.user().await;
    let provider = Provider::start(vec![jwt(u32::MAX.into()), user.token().into()]).await;
    let client =
        connection(&cluster.kubeconfig().with_user(provider.user(&jwt(1), "refresh-0"))).client();
    let names = try_join_all((0..5).map(|_| username(&client))).await.unwrap();
    assert_eq!(names, [user.name(); 5]);
    assert_eq!(*provider.presented.lock(), ["refresh-0", "refresh-1"]);
}

#[tokio::test]
async fn a_login_that_has_run_out_says_so() {
    let admin = local(PAGED).await.kubeconfig().clone();
    let provider = Provider::start(Vec::new()).await;
    for refresh_token in ["", "revoked"] {
        let error = failure(&admin.with_user(provider.user(&jwt(1), refresh_token))).await;
        assert_says(&error, Reason::Unauthorized, "log in again");
        assert!(!error.message().contains("revoked"), "{error}");
    }
}
