//! The flags that say which clusters are members.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::ValueHint;
use fleetwatch::Kubeconfigs;

use crate::exit::Usage;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Clusters")]
pub(crate) struct Args {
    /// A kubeconfig, a directory of them, or a file under a name. Repeatable
    /// [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE|DIR|NAME=FILE", value_hint = ValueHint::AnyPath)]
    kubeconfig: Vec<PathBuf>,
    /// Only the contexts that match. Repeatable [default: every context]
    #[arg(long, value_name = "GLOB")]
    context: Vec<String>,
}

impl Args {
    pub(super) fn kubeconfigs(&self) -> Result<Kubeconfigs> {
        let mut all =
            if self.kubeconfig.is_empty() { Kubeconfigs::from_env() } else { Kubeconfigs::new() };
        for argument in &self.kubeconfig {
            all = match split_name(argument) {
                None => all.path(argument),
                Some((name, file)) if name.is_empty() || file.as_os_str().is_empty() => {
                    let message =
                        format!("--kubeconfig {argument:?} needs both parts of NAME=FILE");
                    return Err(Usage(message).into());
                }
                Some((name, file)) => all.named(name, file),
            };
        }
        for glob in &self.context {
            all = all.contexts(glob).map_err(|error| Usage(format!("--context: {error}")))?;
        }
        Ok(all)
    }

    pub(crate) fn contexts(&self) -> &[String] {
        &self.context
    }

    pub(super) fn names_directory(&self) -> bool {
        self.kubeconfig.iter().any(|path| path.is_dir())
    }

    pub(super) fn reads(&self, file: &Path) -> bool {
        let Some(file) = locate(file) else { return false };
        let is_hidden = file.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
        let inputs = self.inputs();
        let mut inputs = inputs.iter().filter_map(|input| locate(input));
        inputs.any(|input| input == file || (!is_hidden && file.parent() == Some(&input)))
    }

    fn inputs(&self) -> Vec<PathBuf> {
        if !self.kubeconfig.is_empty() {
            let path = |arg: &PathBuf| split_name(arg).map_or(&**arg, |(_, file)| file).to_owned();
            return self.kubeconfig.iter().map(path).collect();
        }
        match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        }
    }
}

/// The one true path of a file, which need not exist yet.
fn locate(file: &Path) -> Option<PathBuf> {
    file.canonicalize().ok().or_else(|| {
        let file = std::path::absolute(file).ok()?;
        Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
    })
}

/// Reads `NAME=FILE`. A path that exists, or has a `/` before its `=`, is just a path.
fn split_name(argument: &Path) -> Option<(&str, &Path)> {
    let bytes = argument.as_os_str().as_bytes();
    let at = bytes.iter().position(|byte| *byte == b'=')?;
    let name = str::from_utf8(&bytes[..at]).ok().filter(|name| !name.contains('/'))?;
    (!argument.exists()).then(|| (name, Path::new(OsStr::from_bytes(&bytes[at + 1..]))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_before_the_equals_sign_is_a_name() {
        assert_eq!(split_name(Path::new("eu=a/b=c")), Some(("eu", Path::new("a/b=c"))));
        assert_eq!(split_name(Path::new("./region=eu/config")), None);
        assert_eq!(split_name(Path::new("config")), None);
    }
}
