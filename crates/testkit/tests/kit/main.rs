//! The test kit's own promises.

mod cluster;
mod control_plane;
mod corpus;
mod fleet;
mod process;
mod relay;
mod scripted;
mod wait;
