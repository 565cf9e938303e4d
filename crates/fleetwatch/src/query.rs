//! The query language: conditions on any field, and the fields' values.
//!
//! A [`Filter`] is parsed text. A [`Matcher`] is a filter whose [`Field`]s have been given their
//! meaning for one resource, and it reads objects through a [`Reader`].

mod field;
mod filter;
mod matcher;
mod measure;
mod parse;
mod path;
mod pattern;
mod reader;
mod term;
#[cfg(test)]
mod tests;
mod value;

pub use self::{
    field::Field,
    filter::Filter,
    matcher::Matcher,
    measure::Rank,
    path::JsonPath,
    reader::{Column, Reader},
    value::Value,
};
