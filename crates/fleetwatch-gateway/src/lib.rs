//! A read-only Kubernetes API over a Fleetwatch cache, as a tower service.

mod definition;
mod fields;
mod jsonpath;
mod table;
