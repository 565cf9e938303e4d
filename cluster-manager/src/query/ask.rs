//! The requests that make up a question.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fleetwatch::ResourceName;
use http::{Request, StatusCode, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, Status};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::{answer::Answer, question::Question, source::Source};
use crate::terminal::escape_controls;

const ROWS: &str = "application/json;as=Rows;g=fleetwatch.dev;v=v1";

/// The rows of each resource, one after another.
pub(super) async fn all(source: &Source, question: &Question, timeout: Duration) -> Result<Answer> {
    source.wait_ready(&question.resources).await?;
    let asked = tokio::time::timeout(timeout, each(&source.client, question)).await;
    asked
        .ok()
        .with_context(|| format!("there was no answer within {timeout:?}; raise --timeout"))?
}

async fn each(client: &kube::Client, question: &Question) -> Result<Answer> {
    let (mut answer, mut asked) = (Answer::default(), Vec::new());
    for name in &question.resources {
        let path = path(client, name, question.namespace.as_deref()).await?;
        // Two spellings of one resource must not count twice.
        if !asked.contains(&path) {
            let mut own: Answer =
                get(client, &format!("{path}?{}", question.parameters()), ROWS).await?;
            if question.resources.len() > 1 {
                own.warnings.iter_mut().for_each(|warning| *warning = format!("{name}: {warning}"));
            }
            answer.extend(own)?;
            asked.push(path);
        }
    }
    Ok(answer)
}

async fn path(
    client: &kube::Client,
    name: &ResourceName,
    namespace: Option<&str>,
) -> Result<String> {
    let name = utf8_percent_encode(&name.to_string(), NON_ALPHANUMERIC).to_string();
    let APIResource { name, group, version, namespaced, .. } =
        get(client, &format!("/resources/{name}"), "application/json").await?;
    let (group, version) = (group.unwrap_or_default(), version.unwrap_or_default());
    let root = if group.is_empty() { "/api".to_owned() } else { format!("/apis/{group}") };
    let within = namespace.filter(|_| namespaced).map(|own| format!("/namespaces/{own}"));
    Ok(format!("{root}/{version}{}/{name}", within.unwrap_or_default()))
}

async fn get<T: DeserializeOwned>(client: &kube::Client, path: &str, accept: &str) -> Result<T> {
    let request = Request::get(path).header(header::ACCEPT, accept);
    let request = request.body(kube::client::Body::empty()).context("the question is too long")?;
    let (head, body) = client.send(request).await.map_err(unreachable)?.into_parts();
    let body = body.collect().await.context("the answer was broken off")?.to_bytes();
    if head.status == StatusCode::OK {
        return serde_json::from_slice(&body)
            .context("the answer is not that of a Fleetwatch gateway");
    }
    match serde_json::from_slice(&body) {
        // A plain API server, and a gateway that is too old, say so of a path that they lack.
        Ok(Status { message: Some(message), .. })
            if !message.contains("could not find the requested") =>
        {
            bail!("{}", escape_controls(&message))
        }
        _ => bail!(
            "the server answered {}; --gateway needs a Fleetwatch gateway that has queries",
            head.status
        ),
    }
}

fn unreachable(error: kube::Error) -> anyhow::Error {
    let cause = match error {
        kube::Error::Service(cause) => cause.to_string(),
        other => other.to_string(),
    };
    anyhow::anyhow!("cannot reach the gateway: {cause}")
}
