//! The flags that say which objects are cached, and which parts of them.

use anyhow::Result;
use fleetwatch::{FieldSelector, LabelSelector, Watch};

use crate::{exit::Usage, names};

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Scope")]
pub(super) struct Args {
    /// Only this namespace. Repeatable [default: all]
    #[arg(short, long, value_name = "NAMESPACE", value_delimiter = ',', value_parser = names::namespace)]
    namespace: Vec<String>,
    /// Every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only objects with these labels, such as app=web,tier!=db. Repeatable
    #[arg(short = 'l', long)]
    selector: Vec<LabelSelector>,
    /// Only objects with these fields, such as status.phase=Running. Repeatable
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Vec<FieldSelector>,
    /// Cache nothing but each object's metadata
    #[arg(long)]
    metadata_only: bool,
    /// Drop the field at a JSON pointer, such as /spec/template. Repeatable
    #[arg(long, value_name = "POINTER")]
    drop_field: Vec<String>,
    /// Keep metadata.managedFields, which is otherwise dropped
    #[arg(long)]
    keep_managed_fields: bool,
}

impl Args {
    pub(super) fn apply(&self, mut watch: Watch) -> Result<Watch> {
        watch = watch.namespaces(&self.namespace);
        watch = self.selector.iter().cloned().fold(watch, Watch::label_selector);
        watch = self.field_selector.iter().cloned().fold(watch, Watch::field_selector);
        if self.metadata_only {
            watch = watch.metadata_only();
        }
        if self.keep_managed_fields {
            watch = watch.keep_managed_fields();
        }
        let mut pointers = self.drop_field.iter();
        let watch = pointers.try_fold(watch, |watch, pointer| watch.drop_field(pointer));
        Ok(watch.map_err(|error| Usage(format!("--drop-field: {error}")))?)
    }
}
