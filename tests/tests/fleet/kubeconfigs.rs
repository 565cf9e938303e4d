//! Kubeconfigs as a source of members.

mod forms;
mod trust;
