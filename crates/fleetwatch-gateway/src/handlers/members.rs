//! Gets, lists and watches of the gateway's own members.

use std::{io, time::Duration};

use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    backend::Backend,
    body::{Content, Reply, Sink},
    failure::Failure,
    identity::Identity,
    json,
    members::PARTIAL,
    render,
    request::{ReadOptions, Selection, Shape, Verb},
    roster::{Change, GROUP, PLURAL, Record, Roster},
    version::Version,
    warning::warning,
};

pub(crate) struct MemberReads {
    pub(crate) roster: watch::Receiver<Roster>,
    pub(crate) draining: CancellationToken,
}

struct Watcher {
    roster: watch::Receiver<Roster>,
    selection: Selection,
    shape: Shape,
    /// Everything up to this version has been written.
    position: Version,
    out: Vec<u8>,
}

impl MemberReads {
    pub(super) fn answer(
        &self,
        backend: &dyn Backend,
        verb: Verb,
        selection: Selection,
        options: &ReadOptions,
        identity: &Identity,
    ) -> Result<Reply, Failure> {
        check(verb, &selection, options)?;
        let (ReadOptions { params, shape, .. }, mut out) = (options, Vec::new());
        let roster = self.roster.borrow();
        let members = roster.members.values().map(|record| &**record);
        let members = Vec::from_iter(members.filter(|record| selects(&selection, record)));
        let version = roster.version;

        let lists =
            verb != Verb::Watch || params.initial_events.unwrap_or(params.version.is_none());
        let claims_absence = match verb {
            Verb::Get => members.is_empty(),
            _ => lists && (selection.view.is_strict() || members.is_empty()),
        };
        let unknown = backend.unknown_members(&selection.members);
        if let Some(cause) = unknown.as_ref().filter(|_| claims_absence) {
            return Err(Failure::unavailable(cause));
        }
        let unknown = unknown.map(|cause| format!("the answer may be incomplete: {cause}"));
        let notes =
            unknown.as_deref().into_iter().chain(selection.members.is_partial().then_some(PARTIAL));
        let warnings = notes.filter_map(warning).collect();

        match (verb, members.first()) {
            (Verb::Watch, _) => {
                for member in members.iter().filter(|_| lists) {
                    let added = |out: &mut _| render::members::single(member, version, *shape, out);
                    render::event("ADDED", &mut out, added);
                }
                if params.initial_events == Some(true) && params.bookmarks {
                    let end = |out: &mut _| render::members::bookmark(version, true, *shape, out);
                    render::event("BOOKMARK", &mut out, end);
                }
                let position = params.version.filter(|_| !lists).unwrap_or(version);
                drop(roster);
                let watcher = Watcher {
                    roster: self.roster.clone(),
                    selection,
                    shape: *shape,
                    position,
                    out,
                };
                let content = self.watch(watcher, identity.watch_lifetime(params.timeout))?;
                return Ok(content.into_reply(warnings));
            }
            (Verb::List, _) => render::members::list(&members, version, *shape, &mut out),
            (_, Some(member)) => render::members::single(member, version, *shape, &mut out),
            (_, None) => {
                let name = options.target.name.as_deref().unwrap_or_default();
                let absent = Failure::not_found(format!("{PLURAL}.{GROUP} {name:?} not found"));
                return Err(absent.with_warnings(warnings));
            }
        }
        out.push(b'\n');
        Ok(Content::whole(out).into_reply(warnings))
    }

    fn watch(&self, mut watcher: Watcher, lifetime: Duration) -> Result<Content, Failure> {
        let draining = self.draining.clone();
        if draining.is_cancelled() {
            return Err(Failure::shutting_down());
        }
        Ok(Content::streamed(|sink| async move {
            sink.send(&mut watcher.out).await?;
            tokio::select! {
                _ = draining.run_until_cancelled(sleep(lifetime)) => Ok(()),
                followed = watcher.follow(&sink) => followed,
            }
        }))
    }
}

impl Watcher {
    async fn follow(&mut self, sink: &Sink) -> io::Result<()> {
        loop {
            let changes = self.roster.borrow_and_update().after(self.position);
            let Some(changes) = changes else {
                let expired = Failure::expired("too old resource version; list again").status();
                render::event("ERROR", &mut self.out, |out| json::append(out, &expired));
                return sink.send(&mut self.out).await;
            };
            for change in changes {
                self.write(&change);
                sink.send(&mut self.out).await?;
            }
            if self.roster.changed().await.is_err() {
                return Ok(());
            }
        }
    }

    fn write(&mut self, Change { version, sides }: &Change) {
        self.position = *version;
        let shown = sides
            .each_ref()
            .map(|side| side.as_deref().filter(|own| selects(&self.selection, own)));
        let (r#type, member) = match shown {
            [None, None] => return,
            [None, Some(new)] => ("ADDED", new),
            [Some(_), Some(new)] => ("MODIFIED", new),
            [Some(old), None] => ("DELETED", old),
        };
        let member = member.clone().at(*version);
        let object = |out: &mut _| render::members::single(&member, *version, self.shape, out);
        render::event(r#type, &mut self.out, object);
    }
}

fn check(verb: Verb, selection: &Selection, options: &ReadOptions) -> Result<(), Failure> {
    let fields = selection.query.fields().map(|field| field.as_str());
    let mut fields = fields.chain(selection.fields.fields());
    if let Some(other) = fields.find(|field| !Record::FIELDS.contains(field)) {
        return Err(Failure::bad_request(format!(
            "{PLURAL} cannot be selected by {other}; use labels, or one of {}",
            Record::FIELDS.join(", ")
        )));
    }
    match verb {
        _ if options.target.namespace.is_some() => Err(Failure::no_route()),
        _ if options.report.is_some() => {
            Err(Failure::bad_request(format!("{PLURAL} can be listed, but not counted or sorted")))
        }
        Verb::Watch => options.params.check_watch(),
        _ => options.params.check_list(),
    }
}

fn selects(selection: &Selection, member: &Record) -> bool {
    let Selection { members, name, labels, fields, query, .. } = selection;
    members.selects(member.name(), &member.labels)
        && name.as_deref().is_none_or(|name| name == member.name())
        && labels.matches(|key| member.metadata.labels.as_ref()?.get(key).map(String::as_str))
        && fields.matches(|field| member.field(field).unwrap_or_default())
        && query.matches_text(|field| member.field(field.as_str()))
}
