//! One resource of one cluster.

mod wire;
