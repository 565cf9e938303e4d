//! The least that a JSON client can do: read each cluster's list, and discard it.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use http::Request;
use http_body_util::BodyExt;
use kube::{Client, client::Body};

use crate::{Args, reflector::clients};

pub(crate) async fn read(args: &Args) -> Result<()> {
    let lists = clients(args).await?.into_iter().map(|(_, client)| tokio::spawn(discard(client)));
    try_join_all(lists).await?.into_iter().collect()
}

async fn discard(client: Client) -> Result<()> {
    let request = Request::get("/api/v1/pods?resourceVersion=0").body(Body::empty())?;
    let mut response = client.send(request).await?;
    ensure!(response.status().is_success(), "the list failed with {}", response.status());
    while response.frame().await.transpose()?.is_some() {}
    Ok(())
}
