//! The gateway, as kubectl, kube and raw requests see it.

mod absence;
mod access;
mod ambiguity;
mod audit;
mod conflicts;
mod convergence;
mod definitions;
mod differential;
mod fairness;
mod fleets;
mod front;
mod isolation;
mod limits;
mod listener;
mod partitioned;
mod queries;
mod reports;
mod reshaping;
mod views;
mod watches;
