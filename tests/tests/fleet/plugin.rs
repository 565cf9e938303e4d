//! An exec plugin whose every run a test can script and count.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use testkit::Scratch;

pub(crate) const V1: &str = "client.authentication.k8s.io/v1";

pub(crate) struct Plugin {
    folder: Scratch,
    script: PathBuf,
}

impl Plugin {
    /// Runs shell commands in the plugin's own folder.
    pub(crate) fn running(commands: &str) -> Self {
        let folder = Scratch::new().expect("make a folder");
        let script = format!("cd \"$(dirname \"$0\")\"\necho $$ >> runs\n{commands}\n");
        Self { script: folder.write("plugin.sh", script).expect("write the script"), folder }
    }

    /// Prints an ExecCredential with this status, or the one last given to [`issue`](Self::issue).
    pub(crate) fn issuing(status: Value) -> Self {
        let plugin = Self::running("cat credential");
        plugin.issue(status);
        plugin
    }

    pub(crate) fn issue(&self, status: Value) {
        self.write(
            "credential",
            &json!({"apiVersion": V1, "kind": "ExecCredential", "status": status}).to_string(),
        );
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        self.folder.write(name, content).expect("write a file");
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    pub(crate) fn runs(&self) -> usize {
        self.read("runs").lines().count()
    }

    /// A kubeconfig's `user` stanza.
    pub(crate) fn user(&self) -> Value {
        json!({"exec": {"apiVersion": V1, "command": "sh", "args": [self.script], "interactiveMode": "IfAvailable"}})
    }
}
