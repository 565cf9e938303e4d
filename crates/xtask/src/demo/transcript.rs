//! Runs the terminal transcripts of a page of the manual, and compares their output with the page.
//!
//! A transcript is a `console` block. A command follows `$ `, and includes its here-document if it
//! ends in `<<END`. The other lines are its output, in which `...` stands for any lines if it is
//! alone, and otherwise for the rest of its line. Spacing, ages and Kubernetes versions may differ.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use testkit::PATIENCE;
use tokio::time::{Instant, sleep, timeout};

use super::shell::{Shell, heading, say};
use crate::command;

const OMISSION: &str = "...";

/// One command, and the lines that the page shows under it.
#[derive(Debug, PartialEq)]
struct Step<'a> {
    command: String,
    output: Vec<&'a str>,
}

/// `page` is a path from the repository's root.
pub(super) async fn follow(shell: &Shell, page: &str) -> Result<()> {
    heading(&format!("Following {page}"))?;
    let text = fs::read_to_string(command::root().join(page));
    let text = text.with_context(|| format!("cannot read {page}"))?;
    for step in parse(&text).with_context(|| format!("cannot follow {page}"))? {
        run(shell, &step).await.with_context(|| format!("in {page}: {}", step.command))?;
    }
    Ok(())
}

/// A read is repeated until it agrees with the page, since caches follow a write a moment later.
async fn run(shell: &Shell, step: &Step<'_>) -> Result<()> {
    say(&format!("$ {}", step.command))?;
    let only_reads = step.command.split(' ').any(|word| ["get", "query"].contains(&word));
    let deadline = Instant::now() + PATIENCE;
    loop {
        let run = timeout(PATIENCE, shell.script(&step.command));
        let (status, output) = run.await.context("the command did not end")??;
        if status.success() && output_matches(&step.output, &Vec::from_iter(output.lines())) {
            return say(output.trim_end());
        }
        ensure!(
            only_reads && Instant::now() < deadline,
            "it ended with {status}, and printed:\n{output}\nThe page shows:\n{}",
            step.output.join("\n")
        );
        sleep(Duration::from_millis(250)).await;
    }
}

fn parse(page: &str) -> Result<Vec<Step<'_>>> {
    let mut steps = Vec::new();
    let mut lines = page.lines();
    while lines.any(|line| line == "```console") {
        let mut block = lines.by_ref().take_while(|line| *line != "```").peekable();
        while let Some(line) = block.next() {
            let command = line.strip_prefix("$ ");
            let mut command =
                command.with_context(|| format!("{line:?} is no command"))?.to_owned();
            if command.ends_with("<<END") {
                while !command.ends_with("\nEND") {
                    command.push('\n');
                    command.push_str(block.next().context("a here-document has no END")?);
                }
            }
            let output = std::iter::from_fn(|| block.next_if(|line| !line.starts_with("$ ")));
            steps.push(Step { command, output: output.collect() });
        }
    }
    ensure!(!steps.is_empty(), "it has no transcript");
    Ok(steps)
}

fn output_matches(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([OMISSION, rest @ ..], _) => {
            (0..=printed.len()).any(|skipped| output_matches(rest, &printed[skipped..]))
        }
        ([line, shown @ ..], [actual, printed @ ..]) => {
            line_matches(line, actual) && output_matches(shown, printed)
        }
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn line_matches(shown: &str, printed: &str) -> bool {
    match shown.strip_suffix(OMISSION) {
        Some(start) => stable_words(printed).starts_with(&stable_words(start)),
        None => stable_words(printed) == stable_words(shown),
    }
}

/// The words of a line, with a placeholder for each that differs from run to run.
fn stable_words(line: &str) -> Vec<&str> {
    let is_age = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit())
            && word.ends_with(['s', 'm'])
            && word.chars().all(|c| c.is_ascii_digit() || "ms".contains(c))
    };
    let stable = |word| match word {
        _ if is_age(word) => "<age>",
        _ if word.starts_with("v1.") => "<version>",
        _ => word,
    };
    line.split_whitespace().map(stable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_console_blocks_are_run_and_a_here_document_belongs_to_its_command() {
        let page = "```sh\n$ no\n```\n```console\n$ cat <<END\na\nEND\na\n$ true\n```\n$ no\n";
        let expected = [
            Step { command: "cat <<END\na\nEND".into(), output: vec!["a"] },
            Step { command: "true".into(), output: vec![] },
        ];
        assert_eq!(parse(page).ok().as_deref(), Some(&expected[..]));
    }

    #[test]
    fn a_page_that_cannot_be_followed_is_an_error() {
        for page in ["text", "```console\noutput\n```", "```console\n$ cat <<END\na\n```"] {
            assert!(parse(page).is_err(), "{page}");
        }
    }

    #[test]
    fn ages_versions_spacing_and_omissions_may_differ() {
        assert!(output_matches(&["eu-1  v1.34.3  2s"], &["eu-1 v1.30.0 2m5s"]));
        assert!(output_matches(&["a ...", "...", "d"], &["a b", "b", "c", "d"]));
    }

    #[test]
    fn any_other_difference_is_a_mismatch() {
        assert!(!output_matches(&["eu-1 1"], &["eu-1 2"]));
        assert!(!output_matches(&["a"], &["Warning: stale", "a"]));
        assert!(!output_matches(&["a"], &["a", "b"]));
        assert!(!output_matches(&["a", "b"], &["a"]));
        assert!(!output_matches(&["a b ..."], &["a c"]));
        assert!(!output_matches(&["...", "d"], &["d", "e"]));
    }
}
