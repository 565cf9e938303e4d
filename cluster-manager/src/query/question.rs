//! The flags that say what is asked.

use std::num::NonZeroUsize;

use anyhow::Result;
use fleetwatch::{Error, Filter, LabelSelector, ResourceName, Watch, internal::Field};

use super::answer::{Answer, COUNT};
use crate::{exit::Usage, names};

/// What rows of several kinds have in common.
const COMMON_COLUMNS: &str = "CLUSTER,kind,NAMESPACE,NAME,AGE";

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Question {
    /// What to ask about, as kubectl spells it: pods, or deploy,sts
    #[arg(value_name = "RESOURCE", required = true, value_delimiter = ',')]
    pub(super) resources: Vec<ResourceName>,
    /// Only objects that match, such as 'RESTARTS>3,CLUSTER.labels.region=eu'. Repeatable
    #[arg(long = "where", value_name = "QUERY")]
    filters: Vec<Filter>,
    /// Only objects with these labels, such as app=web,tier!=db. Repeatable
    #[arg(short = 'l', long = "selector", value_name = "SELECTOR")]
    selectors: Vec<LabelSelector>,
    /// Only this namespace [default: all]
    #[arg(short, long, value_name = "NAMESPACE", value_parser = names::namespace)]
    pub(super) namespace: Option<String>,
    /// Every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// What to show of each object [default: its cluster, and what kubectl prints]
    #[arg(long, value_name = "PATH,…", value_parser = fields)]
    columns: Option<Fields>,
    /// Count the objects that have each combination of these values, the commonest first
    #[arg(long, value_name = "PATH,…", value_parser = fields, conflicts_with = "columns")]
    count_by: Option<Fields>,
    /// Sort by this, the least first. With --count-by, one of its paths or `count`
    #[arg(long, value_name = "PATH")]
    sort_by: Option<Field>,
    /// Turn the order round
    #[arg(long)]
    reverse: bool,
    /// Print only the first N rows
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

#[derive(Clone, Debug)]
struct Fields(Vec<Field>);

fn fields(text: &str) -> Result<Fields, Error> {
    let mut distinct = Vec::new();
    for field in Field::list(text)? {
        distinct.extend((!distinct.contains(&field)).then_some(field));
    }
    Ok(Fields(distinct))
}

impl Question {
    pub(super) fn check(&self) -> Result<(), Usage> {
        let Some(Fields(fields)) = &self.count_by else { return Ok(()) };
        if fields.iter().any(|field| field.as_str() == COUNT) {
            return Err(Usage("the counts are called count, so write that path as .count".into()));
        }
        match self.sort_by.as_ref().filter(|own| own.as_str() != COUNT && !fields.contains(own)) {
            Some(field) => Err(Usage(format!(
                "counts are sorted by count or by a path of --count-by, not by {field}"
            ))),
            None => Ok(()),
        }
    }

    /// What has to be cached to answer it.
    pub(super) fn watches(&self) -> Vec<Watch> {
        let mut labels = self.labels();
        // The gateway adds this label. No member's object has it.
        labels.split_off("fleetwatch.dev/cluster");
        let watch = |name: &ResourceName| Watch::new(name.clone()).namespaces(&self.namespace);
        self.resources.iter().map(|name| watch(name).label_selector(labels.clone())).collect()
    }

    /// The URL's query, for each of the resources.
    pub(super) fn parameters(&self) -> String {
        let join = |Fields(all): &Fields| Vec::from_iter(all.iter().map(Field::as_str)).join(",");
        let filter = self.filters.iter().fold(Filter::default(), Filter::and);
        let mut all = vec![
            ("fieldSelector", Some(filter.to_string())),
            ("labelSelector", Some(self.labels().to_string())),
            ("countBy", self.count_by.as_ref().map(join)),
        ];
        // Counts are put in order here, once those of all the resources have been added up.
        if self.count_by.is_none() {
            let common = (self.resources.len() > 1).then(|| COMMON_COLUMNS.to_owned());
            all.extend([
                ("columns", self.columns.as_ref().map(join).or(common)),
                ("sortBy", self.sort_by.as_ref().map(Field::to_string)),
                ("reverse", self.reverse.then(|| "true".to_owned())),
                ("limit", self.limit.map(|limit| limit.get().min(i64::MAX as usize).to_string())),
            ]);
        }
        let given = all.into_iter().filter_map(|(name, value)| Some((name, value?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }

    /// Makes one table of the rows of all the resources.
    pub(super) fn arrange(&self, answer: &mut Answer) {
        if let Some(Fields(fields)) = &self.count_by {
            answer.add_up();
            match self.sort_by.as_ref().map(|own| fields.iter().position(|field| field == own)) {
                Some(Some(at)) => answer.rows.sort_by(|a, b| a.ranks.get(at).cmp(&b.ranks.get(at))),
                Some(None) => answer.rows.sort_by_key(|row| row.count),
                None => answer.rows.sort_by_key(|row| std::cmp::Reverse(row.count)),
            }
            if self.reverse {
                answer.rows.reverse();
            }
        } else if self.reverse {
            answer.rows.sort_by(|a, b| b.ranks.cmp(&a.ranks));
        } else {
            answer.rows.sort_by(|a, b| a.ranks.cmp(&b.ranks));
        }
        answer.rows.truncate(self.limit.map_or(usize::MAX, NonZeroUsize::get));
    }

    fn labels(&self) -> LabelSelector {
        self.selectors.iter().cloned().fold(LabelSelector::default(), LabelSelector::and)
    }
}
