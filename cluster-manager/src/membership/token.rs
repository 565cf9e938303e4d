//! A lasting token for a ServiceAccount.
//!
//! The token controller fills a Secret with one that never expires. Where none runs, the API server
//! is asked for one. Either kind stops working when the Secret or the account is deleted.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{
        authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec},
        core::v1::{Secret, ServiceAccount},
    },
};
use kube::{ResourceExt, api::ObjectMeta};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::{
    remote::{self, Remote},
    terminal,
};

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
const KEY: &str = "token";

const CONTROLLER_PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(200);
const LIFETIME_SECONDS: i64 = 10 * 365 * 24 * 3600;

/// The empty Secret of the account that has this metadata.
pub(super) fn secret(mut metadata: ObjectMeta) -> Secret {
    let name = metadata.name.clone().unwrap_or_default();
    metadata.annotations = Some([(ACCOUNT_NAME.to_owned(), name)].into());
    let type_ = Some("kubernetes.io/service-account-token".to_owned());
    Secret { metadata, type_, ..Secret::default() }
}

/// The ServiceAccount that `token` says it is for, as `NAMESPACE/NAME`. No signature is checked.
pub(super) fn account_of(token: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Claims {
        sub: String,
    }
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let Claims { sub } = serde_json::from_slice(&payload).ok()?;
    Some(sub.strip_prefix("system:serviceaccount:")?.replacen(':', "/", 1))
}

/// The token that is in the Secret, or else a new one.
pub(super) async fn obtain(
    member: &Remote,
    account: &ServiceAccount,
    wanted: &Secret,
) -> Result<String> {
    // A token controller may fill or delete the Secret at any moment, even where none was expected.
    remote::retry_on(&[404, 409], || try_to_obtain(member, account, wanted.clone())).await
}

async fn try_to_obtain(
    member: &Remote,
    account: &ServiceAccount,
    mut wanted: Secret,
) -> Result<String> {
    let uid = account.uid().unwrap_or_default();
    // A Secret that has outlived its account holds a dead token.
    member.delete_if(&wanted, |old| old.annotations().get(ACCOUNT_UID) != Some(&uid)).await?;
    wanted.annotations_mut().insert(ACCOUNT_UID.to_owned(), uid);
    let mut secret = member.apply(&wanted).await?;

    // A cluster that lacks this account seldom has a token controller, so none is waited for.
    let default = member.get::<ServiceAccount>(Some("kube-system"), "default").await;
    let has_controllers = !matches!(remote::unless(403, default)?, Some(None));
    let deadline = Instant::now() + CONTROLLER_PATIENCE;
    loop {
        if let Some(ByteString(token)) = secret.data.as_ref().and_then(|data| data.get(KEY)) {
            return Ok(String::from_utf8_lossy(token).into_owned());
        }
        if !has_controllers || Instant::now() > deadline {
            return request(member, account, secret).await;
        }
        sleep(POLL).await;
        secret = match member.find(&secret).await? {
            Some(secret) => secret,
            // The controller deletes the Secret if it has not seen the account yet.
            None => member.apply(&wanted).await?,
        };
    }
}

async fn request(member: &Remote, account: &ServiceAccount, mut secret: Secret) -> Result<String> {
    let spec = TokenRequestSpec {
        bound_object_ref: Some(BoundObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Secret".to_owned()),
            name: secret.metadata.name.clone(),
            uid: secret.uid(),
        }),
        expiration_seconds: Some(LIFETIME_SECONDS),
        ..TokenRequestSpec::default()
    };
    let answer =
        member.post(account, "token", &TokenRequest { spec, ..Default::default() }).await?;
    let issued = answer.status.context("the member issued no token")?;
    let expiry = issued.expiration_timestamp.0;
    if expiry.as_second() - Timestamp::now().as_second() < LIFETIME_SECONDS / 2 {
        // It is not kept, so that the next join gets a new one.
        terminal::note(&format!(
            "warning: the member has no token controller, and limits how long tokens last; \
             run join --refresh before {expiry}"
        ));
    } else {
        let token = ByteString(issued.token.clone().into_bytes());
        secret.data.get_or_insert_default().insert(KEY.to_owned(), token);
        member.replace(&secret).await?;
    }
    Ok(issued.token)
}
