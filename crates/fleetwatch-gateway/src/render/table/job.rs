//! Jobs and cron jobs.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Cell, Column, Printable, Row, age,
    column::CellType,
    object::{Conditions, Object},
    template::{Selector, Template},
};

pub(super) type Job = Object<JobSpec, JobStatus>;
pub(super) type CronJob = Object<CronJobSpec, CronJobStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct JobSpec {
    completions: Option<i32>,
    parallelism: i32,
    selector: Selector,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct JobStatus {
    succeeded: i32,
    start_time: Option<Timestamp>,
    completion_time: Option<Timestamp>,
    conditions: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CronJobSpec {
    schedule: String,
    time_zone: String,
    suspend: Option<bool>,
    job_template: Object<JobSpec, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CronJobStatus {
    active: Vec<IgnoredAny>,
    last_schedule_time: Option<Timestamp>,
}

impl Printable for Job {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Status", "Whether the job is running, or how it ended.")
                .of("metadata.deletionTimestamp status.conditions"),
            Column::text("Completions", "Pods that succeeded, out of the number needed.")
                .of("spec.completions spec.parallelism status.succeeded"),
            Column::text("Duration", "How long the job took, or has taken so far.")
                .of("status.startTime status.completionTime")
                .read_as(CellType::Age),
            Column::age(),
            Template::containers_column(),
            Template::images_column(),
            Selector::column(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Self { metadata, spec, status } = self;
        let condition = |name| (name, status.conditions.is_true(name));
        let summaries = [
            condition("Complete"),
            condition("Failed"),
            ("Terminating", metadata.is_terminating()),
            condition("Suspended"),
            condition("FailureTarget"),
            condition("SuccessCriteriaMet"),
        ];
        let needed = match (spec.completions, spec.parallelism) {
            (Some(completions), _) => completions.to_string(),
            (None, parallelism @ 2..) => format!("1 of {parallelism}"),
            (None, _) => "1".into(),
        };
        let end = status.completion_time.unwrap_or(now);
        let duration = status.start_time.map(|start| age::since(Some(start), end));
        Row::new([
            metadata.name(),
            summaries.iter().find(|(_, holds)| *holds).map_or("Running", |(name, _)| name).into(),
            format!("{}/{needed}", status.succeeded).into(),
            duration.map_or("".into(), Cell::Age),
            metadata.age(now),
            spec.template.containers(),
            spec.template.images(),
            spec.selector.cell(),
        ])
    }
}

impl Printable for CronJob {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Schedule", "When jobs start, as a cron expression.").of("spec.schedule"),
            Column::text("Timezone", "The time zone of the schedule.").of("spec.timeZone"),
            Column::text("Suspend", "Whether new jobs are held back.")
                .of("spec.suspend")
                .typed("boolean"),
            Column::integer("Active", "Jobs that are running.").of("status.active"),
            Column::text("Last Schedule", "How long ago a job was last started.")
                .of("status.lastScheduleTime")
                .read_as(CellType::Age),
            Column::age(),
            Template::containers_column().of("spec.jobTemplate.spec.template.spec.containers.name"),
            Template::images_column().of("spec.jobTemplate.spec.template.spec.containers.image"),
            Selector::column().of("spec.jobTemplate.spec.selector"),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Self { metadata, spec, status } = self;
        let job = spec.job_template.spec;
        let last_schedule = status.last_schedule_time.map(|time| age::since(Some(time), now));
        Row::new([
            metadata.name(),
            spec.schedule.into(),
            Cell::text_or_none(spec.time_zone),
            spec.suspend.map_or("<unset>", |suspend| if suspend { "True" } else { "False" }).into(),
            Cell::count(status.active.len()),
            last_schedule.map_or("<none>".into(), Cell::Age),
            metadata.age(now),
            job.template.containers(),
            job.template.images(),
            job.selector.cell(),
        ])
    }
}
