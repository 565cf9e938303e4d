//! What happened in this thread's run, line by line. It costs nothing while it is closed.

use std::{
    cell::RefCell,
    fmt::{Arguments, Write},
};

use tokio::time::Instant;

thread_local! {
    static JOURNAL: RefCell<Option<(Instant, String)>> = const { RefCell::new(None) };
}

macro_rules! note {
    ($($line:tt)*) => {
        if $crate::journal::is_open() {
            $crate::journal::write(format_args!($($line)*));
        }
    };
}

pub(crate) fn open() {
    JOURNAL.set(Some((Instant::now(), String::new())));
}

pub(crate) fn close() -> String {
    JOURNAL.take().map(|(_, text)| text).unwrap_or_default()
}

pub(crate) fn is_open() -> bool {
    JOURNAL.with_borrow(Option::is_some)
}

pub(crate) fn write(line: Arguments<'_>) {
    JOURNAL.with_borrow_mut(|journal| {
        if let Some((start, text)) = journal {
            writeln!(text, "{:8.3} {line}", start.elapsed().as_secs_f64()).unwrap();
        }
    });
}
