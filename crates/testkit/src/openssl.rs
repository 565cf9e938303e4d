//! Keys and certificates from the `openssl` program, in the forms that administrators make with it.

use std::process::Command;

use crate::{Identity, Scratch, tools, unique};

/// Runs `openssl` in a folder that holds `files`, and returns what it printed. `arguments` are
/// separated by spaces.
pub fn run(arguments: &str, files: &[(&str, &str)]) -> String {
    let program = tools::tool("openssl", "openssl=3").unwrap_or_else(|error| panic!("{error:#}"));
    let folder = Scratch::new().expect("make a folder");
    for (name, content) in files {
        folder.write(name, content).expect("write a file");
    }
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(folder.path());
    let output = command.output().expect("start openssl");
    assert!(
        output.status.success(),
        "openssl {arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).expect("openssl prints text")
}

/// A certificate that is yet to be signed. By default it has a P-256 key and no extensions.
#[derive(Clone, Debug)]
pub struct Request {
    name: String,
    key: String,
    options: String,
    extensions: String,
}

impl Request {
    /// For a subject with this common name.
    pub fn new(name: &str) -> Self {
        let (options, extensions) = Default::default();
        Self { name: name.into(), key: "P-256".into(), options, extensions }
    }

    /// For a certificate authority.
    pub fn authority() -> Self {
        Self::new(&unique("ca")).extension("basicConstraints=critical,CA:TRUE")
    }

    /// For a server with this DNS name.
    pub fn server(host: &str) -> Self {
        Self::new(host).extension(&format!("subjectAltName=DNS:{host}"))
    }

    /// Takes another kind of key: a curve such as `P-521`, `Ed25519`, or a size such as `RSA-2048`.
    pub fn key(self, kind: &str) -> Self {
        Self { key: kind.into(), ..self }
    }

    /// Sets options of `openssl x509`, such as `-sha512`.
    pub fn options(self, options: &str) -> Self {
        Self { options: options.into(), ..self }
    }

    /// Adds a line of an extension file.
    pub fn extension(self, line: &str) -> Self {
        Self { extensions: format!("{}{line}\n", self.extensions), ..self }
    }

    /// Signs it with its own key.
    pub fn self_signed(&self) -> Identity {
        self.sign("-signkey key", &[])
    }

    /// Signs it with the key of `issuer`.
    pub fn signed_by(&self, issuer: &Identity) -> Identity {
        let files = [("ca", &*issuer.certificate), ("ca-key", &*issuer.key)];
        self.sign("-CA ca -CAkey ca-key", &files)
    }

    fn sign(&self, signer: &str, signer_files: &[(&str, &str)]) -> Identity {
        let Self { name, key, options, extensions } = self;
        let algorithm = match key.split_once('-') {
            Some(("P", _)) => format!("EC -pkeyopt ec_paramgen_curve:{key}"),
            Some(("RSA", bits)) => format!("RSA -pkeyopt rsa_keygen_bits:{bits}"),
            _ => key.clone(),
        };
        let key = run(&format!("genpkey -algorithm {algorithm}"), &[]);
        let files = [("key", &*key), ("config", "[req]\ndistinguished_name=req\n")];
        let request = run(&format!("req -new -config config -key key -subj /CN={name}"), &files);
        let extend = if extensions.is_empty() { "" } else { "-extfile extensions" };
        let serial = fastrand::u64(1..);
        let certificate = run(
            &format!("x509 -req -in request -set_serial {serial} {signer} {extend} {options}"),
            &[&[("key", &*key), ("request", &request), ("extensions", extensions)], signer_files]
                .concat(),
        );
        Identity { certificate, key }
    }
}
