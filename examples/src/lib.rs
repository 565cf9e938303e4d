//! Short programs that use Fleetwatch's public API. Five are in `src/bin`. [`mirror`] and
//! [`placement`] are controllers with their unit tests.

pub mod mirror;
pub mod placement;

/// Compiles the Rust in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;

    #[doc = include_str!("../../docs/reference/controllers.md")]
    struct Controllers;

    #[doc = include_str!("../../docs/tasks/replicas.md")]
    struct Replicas;

    #[doc = include_str!("../../docs/reference/hub.md")]
    struct Hub;

    #[doc = include_str!("../../docs/reference/library.md")]
    struct Library;

    #[doc = include_str!("../../docs/tasks/migrating.md")]
    struct Migrating;

    #[doc = include_str!("../../docs/reference/queries.md")]
    struct Queries;
}
