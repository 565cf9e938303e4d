//! The objects that are served, and what a client should make of them.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bench::digest::Digest;
use bytes::{Buf, Bytes};
use serde::Deserialize;
use serde_json::Value;
use testkit::{
    corpus::{Corpus, Item},
    fleet::{Fleet, Kind, Record},
};
use xxhash_rust::xxh3::Xxh3;

/// Where the pods' templates come from.
#[derive(Clone, Copy)]
pub(crate) enum Variety {
    Generated,
    Unique,
    File,
}

pub(crate) struct Data {
    converter: PathBuf,
    cache: PathBuf,
    templates: Option<PathBuf>,
}

/// The pods of some clusters, no two of which share a workload.
pub(crate) struct Pods {
    pub(crate) items: Vec<Vec<Item>>,
    pub(crate) records: Vec<Arc<Vec<Record>>>,
}

impl Data {
    pub(crate) fn new(
        converter: PathBuf,
        cache: PathBuf,
        templates: Option<&Path>,
    ) -> Result<Self> {
        // A bad file should fail now, not after minutes of other scenarios.
        templates.map(|path| Corpus::new(0).templates(path)).transpose()?;
        Ok(Self { converter, cache, templates: templates.map(Path::to_owned) })
    }

    pub(crate) fn pods(&self, variety: Variety, clusters: usize, count: usize) -> Result<Pods> {
        let generate = |seed| {
            let corpus = Corpus::new(seed as u64);
            let corpus = match variety {
                Variety::Generated => corpus,
                Variety::Unique => corpus.unique(),
                Variety::File => {
                    corpus.templates(self.templates.as_ref().context("no --corpus")?)?
                }
            };
            Ok(corpus.pods(count))
        };
        let items = (1..=clusters).map(generate).collect::<Result<Vec<_>>>()?;
        Ok(Pods { records: items.iter().map(|items| records(items)).collect(), items })
    }

    pub(crate) fn add_protobuf(&self, records: &mut [Record]) -> Result<()> {
        let mut hash = Xxh3::new();
        records.iter().for_each(|record| hash.update(record.json()));
        let path = self.cache.join(format!("{:016x}.protobuf", hash.digest()));
        if !path.exists() {
            let partial = path.with_extension("partial");
            self.convert(records, File::create(&partial)?)?;
            fs::rename(partial, &path)?;
        }
        let mut messages = Bytes::from(fs::read(&path)?);
        for record in records {
            let len = messages.try_get_u32().map(|len| len as usize).ok();
            let len = len.filter(|&len| len <= messages.len());
            let len = len.with_context(|| format!("{} is damaged; delete it", path.display()))?;
            record.set_protobuf(messages.split_to(len));
        }
        Ok(())
    }

    fn convert(&self, records: &[Record], output: File) -> Result<()> {
        let converter = self.converter.display();
        let child = Command::new(&self.converter).stdin(Stdio::piped()).stdout(output).spawn();
        let mut child = child.with_context(|| format!("cannot start {converter}"))?;
        let mut input = BufWriter::new(child.stdin.take().context("it has no input")?);
        let written = records.iter().try_for_each(|record| {
            input.write_all(record.json())?;
            input.write_all(b"\n")
        });
        let written = written.and_then(|()| input.flush());
        drop(input);
        ensure!(child.wait()?.success(), "{converter} failed");
        Ok(written?)
    }
}

impl Pods {
    pub(crate) fn count(&self) -> f64 {
        self.items.iter().map(Vec::len).sum::<usize>() as f64
    }

    pub(crate) fn with_protobuf(mut self, data: &Data) -> Result<Self> {
        for records in &mut self.records {
            data.add_protobuf(Arc::make_mut(records).as_mut_slice())?;
        }
        Ok(self)
    }

    pub(crate) async fn serve(&self) -> Result<Fleet> {
        Fleet::start(self.records.iter().map(|pods| [(Kind::Pod, Arc::clone(pods))].into())).await
    }
}

pub(crate) fn records(items: &[Item]) -> Arc<Vec<Record>> {
    Arc::new(items.iter().map(Record::new).collect())
}

/// The digest of the pods that the fleet has now.
pub(crate) fn digest(fleet: &Fleet) -> Result<Digest> {
    let mut digest = Digest::default();
    for member in fleet.members() {
        for record in member.collection(Kind::Pod).records().iter() {
            add(&mut digest, member.kubeconfig().name(), record.json())?;
        }
    }
    Ok(digest)
}

/// Adds an object as a client would hold it: without `managedFields`.
pub(crate) fn add(digest: &mut Digest, cluster: &str, json: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata<'a> {
        #[serde(default)]
        namespace: &'a str,
        name: &'a str,
        uid: &'a str,
        resource_version: &'a str,
    }

    let Object { metadata } = serde_json::from_slice(json)?;
    let Metadata { namespace, name, uid, resource_version } = metadata;
    digest.add([cluster, namespace, name, uid, resource_version], || {
        let mut tree: Value = serde_json::from_slice(json)?;
        tree["metadata"]["managedFields"].take();
        Ok(tree)
    })
}
