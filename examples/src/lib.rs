//! Short programs that use Fleetwatch's public API. Four are in `src/bin`, and [`mirror`] is a
//! controller with its unit tests.

pub mod mirror;

/// Compiles the Rust in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;

    #[doc = include_str!("../../docs/controllers.md")]
    struct Controllers;

    #[doc = include_str!("../../docs/hub.md")]
    struct Hub;

    #[doc = include_str!("../../docs/library.md")]
    struct Library;

    #[doc = include_str!("../../docs/migrating.md")]
    struct Migrating;

    #[doc = include_str!("../../docs/queries.md")]
    struct Queries;
}
