//! One kubeconfig, read by Fleetwatch and by kubectl.

use std::path::Path;

use fleetwatch::{Connection, Error};
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use testkit::{Kubectl, Scratch};

use crate::transport::whoami;

/// A folder in which each form is saved as `config`, and read by both programs.
pub(super) struct Bench(pub(super) Scratch);

impl Bench {
    pub(super) fn new() -> Self {
        Self(Scratch::new().expect("make a folder"))
    }

    pub(super) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> std::path::PathBuf {
        self.0.write(name, content).expect("write a file")
    }

    /// kubectl goes second, because it writes refreshed tokens to the file.
    pub(super) async fn read(
        &self,
        content: impl AsRef<[u8]>,
    ) -> (Result<UserInfo, Error>, Result<UserInfo, String>) {
        let file = self.write("config", content);
        let ours = async { whoami(&Connection::infer(Some(&file), None).await?.client()).await };
        (ours.await, kubectls_user(&file).await)
    }

    pub(super) async fn accepts(&self, form: &str, content: impl AsRef<[u8]>, user: &str) {
        let (ours, theirs) = self.read(content).await;
        let theirs = theirs.unwrap_or_else(|error| panic!("kubectl refuses {form}: {error}"));
        assert_eq!(theirs.username.as_deref(), Some(user), "{form}");
        assert_eq!(ours, Ok(theirs), "{form}");
    }
}

pub(super) async fn kubectls_user(files: &Path) -> Result<UserInfo, String> {
    let output = Kubectl::new(files).output(["auth", "whoami", "--output=json"]).await;
    let review: SelfSubjectReview =
        serde_json::from_str(&output.stdout).map_err(|_| output.stderr)?;
    Ok(review.status.and_then(|status| status.user_info).expect("a user"))
}
