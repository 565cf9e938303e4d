//! A report, merged from the replicas' rows or counts.

use std::{cmp::Reverse, collections::VecDeque, io};

use fleetwatch::internal::Rank;
use futures::future::try_join_all;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    body::{Content, Reply, Sink},
    failure::Failure,
    handlers::read::{
        CHUNK, Read,
        gathered::{Part, in_all},
        protocol::{self, Layout, Purpose, RowsEnd, RowsRequest},
        report::{MAX_BYTES, MAX_GROUPS, head, tail, too_many},
        typos,
    },
    json::append,
    request::Report,
    shards::{CallError, Chunks, Shards},
};

/// A row whose cells stay as their replica wrote them.
#[derive(Serialize, Deserialize)]
struct Row {
    cells: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ranks: Vec<Option<Rank>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

/// One replica's rows, each with its member's name.
struct RowStream {
    answer: Chunks,
    buffered: VecDeque<(String, Row)>,
    end: Option<RowsEnd>,
}

impl Read {
    pub(in crate::handlers::read) async fn report_sharded(
        self,
        shards: &Shards,
        report: Report,
    ) -> Result<Reply, Failure> {
        let mut gathered = self.gather(shards, false).await?;
        gathered.coverage.check_can_list(self.is_strict())?;
        let (found, uncached) = gathered.select(Purpose::Report).await?;
        let layout = self.layout(report, &gathered.snapshot, || uncached, &mut gathered.coverage);
        gathered.coverage.notes.extend(typos::after_search(Some(&found)));
        let ask = async |part: &Part| {
            let answer = part
                .peer
                .call(protocol::ROWS, &RowsRequest { id: part.id, layout: layout.clone() })
                .await?;
            Ok::<_, CallError>(RowStream { answer, buffered: VecDeque::new(), end: None })
        };
        let mut streams = try_join_all(gathered.used_parts().map(ask)).await?;
        if layout.is_counted {
            add_up(&mut streams).await?;
        }
        let content = Content::streamed(|sink| async move {
            let out = head(&layout.fields, &gathered.coverage.gaps());
            merge(&mut streams, &layout, out, &sink).await?;
            let ends = streams.into_iter().filter_map(|own| own.end).filter(|end| end.has_rows);
            sink.send(&mut tail(&gathered.coverage, &in_all(ends.map(|end| end.unseen).collect())))
                .await
        });
        Ok(content.into_reply(Vec::new()))
    }
}

/// Reads all the counts, and leaves their sums in the first stream.
async fn add_up(streams: &mut [RowStream]) -> Result<(), Failure> {
    let (mut groups, mut bytes) = (IndexMap::<String, Row>::new(), 0);
    for stream in streams.iter_mut() {
        while let Some((_, row)) = stream.pop().await? {
            match groups.get_mut(row.cells.get()) {
                Some(sum) => {
                    sum.count = sum.count.zip(row.count).map(|(sum, more)| sum.saturating_add(more))
                }
                None => {
                    bytes += row.cells.get().len();
                    groups.insert(row.cells.get().to_owned(), row);
                }
            }
            if groups.len() > MAX_GROUPS || bytes > MAX_BYTES {
                return Err(too_many());
            }
        }
    }
    if let Some(first) = streams.first_mut() {
        first.buffered = groups.into_values().map(|row| (String::new(), row)).collect();
    }
    Ok(())
}

/// Writes the rows in order. Each stream is in that order already, and a member is in only one.
async fn merge(
    streams: &mut [RowStream],
    layout: &Layout,
    mut out: Vec<u8>,
    sink: &Sink,
) -> io::Result<()> {
    for written in 0.. {
        for stream in streams.iter_mut() {
            stream.fill().await?;
        }
        let fronts =
            streams.iter().enumerate().filter_map(|(at, own)| Some((own.buffered.front()?, at)));
        let fronts = fronts.map(|((member, row), at)| ((&row.ranks, member), at));
        let next = if layout.is_reversed {
            fronts.min_by_key(|own| Reverse(own.0))
        } else {
            fronts.min_by_key(|own| own.0)
        };
        let Some((_, row)) = next.map(|(_, at)| at).and_then(|at| streams[at].buffered.pop_front())
        else {
            break;
        };
        // Each replica has sent up to the limit. What is past it is read only to reach their ends.
        if written < layout.limit {
            out.extend((written > 0).then_some(b','));
            append(&mut out, &row);
        }
        if out.len() >= CHUNK {
            sink.send(&mut out).await?;
        }
    }
    sink.send(&mut out).await
}

impl RowStream {
    /// Reads until it has a row, or has ended.
    async fn fill(&mut self) -> Result<(), CallError> {
        while self.buffered.is_empty() && self.end.is_none() {
            let chunk = self.answer.require().await?;
            match chunk.starts_with(b"[") {
                true => {
                    self.buffered = serde_json::Deserializer::from_slice(&chunk)
                        .into_iter()
                        .collect::<Result<_, _>>()?
                }
                false => self.end = Some(serde_json::from_slice(&chunk)?),
            }
        }
        Ok(())
    }

    async fn pop(&mut self) -> Result<Option<(String, Row)>, CallError> {
        self.fill().await?;
        Ok(self.buffered.pop_front())
    }
}
