//! What goes wrong between a cache and its server.
//!
//! `links`, `servers` and `swaps` break real servers. The others run on paused time, against a
//! scripted server, for replies and durations that a real one cannot be made to give.

mod checks;
mod input;
mod isolation;
mod links;
mod lists;
mod observer;
mod outages;
mod protobuf;
mod proxies;
mod script;
mod servers;
mod successors;
mod swaps;
mod throttling;
mod versionless;
mod watches;
