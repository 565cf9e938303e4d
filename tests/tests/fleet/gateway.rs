//! The gateway, as kubectl, kube and raw requests see it.

mod absence;
mod access;
mod convergence;
mod definitions;
mod differential;
mod fleets;
mod front;
mod limits;
mod listener;
mod reshaping;
mod views;
mod watches;
