//! Finding, and if need be installing, the programs that tests run.
//!
//! Everything here blocks. Installs are cached, and safe when several processes ask at once.

mod bundle;
mod debian;
mod go_modules;
#[cfg(test)]
mod tests;

use std::{
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// The version of Kubernetes that is installed unless another is asked for. No package has a newer one.
pub const KUBERNETES_VERSION: &str = "1.34.3";
const PACKAGED_MINOR: u32 = 34;
/// The newest minor version that is supported. The gateway imitates it.
pub const NEWEST_MINOR: u32 = 37;
const NEWEST_VERSION: &str = "1.37.2";
const VERSION_VARIABLE: &str = "FLEETWATCH_TEST_KUBERNETES";
const ETCD_PACKAGE: &str = "etcd=3.4.16";

/// The programs of a control plane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binaries {
    /// The path of `etcd`.
    pub etcd: PathBuf,
    /// The path of `kube-apiserver`.
    pub apiserver: PathBuf,
    /// The path of `kubectl`.
    pub kubectl: PathBuf,
}

impl Binaries {
    /// Takes the first of: the version in `FLEETWATCH_TEST_KUBERNETES`, from conda-forge or else built with Go;
    /// `KUBEBUILDER_ASSETS`; `PATH`, if it has all three and kubectl suits the server; pinned packages
    /// from conda-forge; the official envtest bundle, checked by its SHA-512.
    pub fn find() -> Result<Self> {
        Finder::from_env().binaries()
    }

    /// The newest release that is supported, with its own etcd. They are built once, with Go.
    pub fn newest() -> Result<Self> {
        Finder::from_env().kubernetes_from_source(NEWEST_VERSION)
    }

    /// The `34` of the server's `v1.34.3`.
    pub(crate) fn minor_version(&self) -> Result<u32> {
        minor_version(&self.apiserver, &["--version"])
            .with_context(|| format!("{} does not tell its version", self.apiserver.display()))
    }

    /// Those of [`find`](Self::find) unless they are older than [`KUBERNETES_VERSION`], and then pinned ones.
    pub(crate) fn reference() -> Result<Self> {
        let finder = Finder::from_env();
        let found = finder.binaries()?;
        if found.minor_version()? >= PACKAGED_MINOR {
            return Ok(found);
        }
        finder.pinned()
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let program = |name| {
            executable(folder, name).with_context(|| format!("{} has no {name}", folder.display()))
        };
        Ok(Self {
            etcd: program("etcd")?,
            apiserver: program("kube-apiserver")?,
            kubectl: program("kubectl")?,
        })
    }
}

/// Finds `program` on `PATH`, or else installs a pinned conda-forge `package`, such as `kustomize=5.7.1`.
pub fn tool(program: &str, package: &str) -> Result<PathBuf> {
    Finder::from_env().tool(program, package)
}

/// As [`tool`], but passes over a `program` on `PATH` whose `version` is not the package's, unless
/// the package cannot be installed.
pub fn exact_tool(program: &str, package: &str) -> Result<PathBuf> {
    Finder::from_env().exact_tool(program, package)
}

/// Finds the `kube-controller-manager` beside the API server or on `PATH`, or else installs one.
pub fn controller_manager() -> Result<PathBuf> {
    const PROGRAM: &str = "kube-controller-manager";
    let finder = Finder::from_env();
    let apiserver = finder.binaries()?.apiserver;
    match apiserver.parent().and_then(|folder| executable(folder, PROGRAM)) {
        Some(beside) => Ok(beside),
        None => finder.tool(PROGRAM, &format!("kubernetes-server={KUBERNETES_VERSION}")),
    }
}

/// Finds `promtool` on `PATH`, or else unpacks Debian's. conda-forge's Prometheus comes without it.
pub fn promtool() -> Result<PathBuf> {
    let finder = Finder::from_env();
    if let Some(path) = finder.on_path("promtool") {
        return Ok(path);
    }
    let unpack = |folder: &Path| {
        // It has a package of its own from Debian 13.
        debian::unpack("promtool", folder).or_else(|_| debian::unpack("prometheus", folder))
    };
    let folder = finder.cached("promtool", unpack).context("promtool is needed: put it on PATH")?;
    executable(&folder.join("usr/bin"), "promtool").context("the package has no promtool")
}

/// Finds Chromium or Chrome. It needs system libraries, so it cannot be installed from here.
pub fn chromium() -> Result<PathBuf> {
    let finder = Finder::from_env();
    // Where Ubuntu 24.04 has both, only Chrome is allowed to start its sandbox.
    let names = ["google-chrome", "chromium", "chromium-browser"];
    let on_path = names.into_iter().find_map(|name| finder.on_path(name));
    let on_macos = Path::new("/Applications/Google Chrome.app/Contents/MacOS");
    on_path
        .or_else(|| executable(on_macos, "Google Chrome"))
        .context("Chromium is needed: install the package chromium, as .ci/run does")
}

/// A program from `PATH`, or else built once from the crate of its name, at this version.
pub fn cargo_tool(program: &str, version: &str) -> Result<PathBuf> {
    Finder::from_env().cargo_tool(program, version)
}

struct Finder {
    version: Option<String>,
    assets: Option<PathBuf>,
    path: Vec<PathBuf>,
    cache: PathBuf,
    bundle_index: String,
}

impl Finder {
    fn from_env() -> Self {
        let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = var("XDG_CACHE_HOME")
            .or_else(|| Some(var("HOME")?.join(".cache")))
            .unwrap_or_else(env::temp_dir);
        Self {
            version: env::var(VERSION_VARIABLE).ok().filter(|version| !version.is_empty()),
            assets: var("KUBEBUILDER_ASSETS"),
            path: var("PATH").map(|path| env::split_paths(&path).collect()).unwrap_or_default(),
            cache: var("FLEETWATCH_TEST_CACHE")
                .unwrap_or_else(|| caches.join("fleetwatch-testkit")),
            bundle_index: bundle::INDEX.into(),
        }
    }

    fn binaries(&self) -> Result<Binaries> {
        if let Some(version) = &self.version {
            let asked = || format!("{VERSION_VARIABLE} asks for Kubernetes {version}");
            let minor = version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
            return match minor.is_some_and(|minor| minor > PACKAGED_MINOR) {
                true => self.kubernetes_from_source(version).with_context(asked),
                false => self.kubernetes_from_conda(version).with_context(asked),
            };
        }
        if let Some(assets) = &self.assets {
            return Binaries::in_folder(assets)
                .context("KUBEBUILDER_ASSETS is set, but incomplete");
        }
        self.binaries_on_path().map_or_else(|| self.pinned(), Ok)
    }

    fn pinned(&self) -> Result<Binaries> {
        self.kubernetes_from_conda(KUBERNETES_VERSION).or_else(|conda| {
            let bundle = self.cached(&bundle::name(), |folder| bundle::install(&self.bundle_index, folder));
            bundle.and_then(|folder| Binaries::in_folder(&folder)).with_context(|| {
                format!(
                    "etcd, kube-apiserver and kubectl are needed: put them on PATH, or name their folder in \
                     KUBEBUILDER_ASSETS. Installing from conda-forge failed ({conda:#}), and so did the envtest bundle"
                )
            })
        })
    }

    fn binaries_on_path(&self) -> Option<Binaries> {
        let (etcd, apiserver) = (self.on_path("etcd")?, self.on_path("kube-apiserver")?);
        // A kubectl elsewhere on PATH is often years older than the server.
        let kubectl = executable(apiserver.parent()?, "kubectl").or_else(|| {
            let server = minor_version(&apiserver, &["--version"])?;
            self.path.iter().filter_map(|folder| executable(folder, "kubectl")).find(|kubectl| {
                minor_version(kubectl, &["version", "--client"])
                    .is_some_and(|client| client.abs_diff(server) <= 1)
            })
        })?;
        Some(Binaries { etcd, apiserver, kubectl })
    }

    fn on_path(&self, program: &str) -> Option<PathBuf> {
        self.path.iter().find_map(|folder| executable(folder, program))
    }

    fn tool(&self, program: &str, package: &str) -> Result<PathBuf> {
        if let Some(path) = self.on_path(program) {
            return Ok(path);
        }
        self.install(program, package)
    }

    fn exact_tool(&self, program: &str, package: &str) -> Result<PathBuf> {
        let wanted = format!("v{}", package.rsplit('=').next().unwrap_or_default());
        let is_wanted = |path: &Path| {
            let output = Command::new(path).arg("version").output();
            output.is_ok_and(|own| {
                String::from_utf8_lossy(&own.stdout).split_whitespace().any(|word| word == wanted)
            })
        };
        match self.on_path(program) {
            Some(path) if is_wanted(&path) => Ok(path),
            other => self.install(program, package).or_else(|error| other.ok_or(error)),
        }
    }

    fn cargo_tool(&self, program: &str, version: &str) -> Result<PathBuf> {
        if let Some(path) = self.on_path(program) {
            return Ok(path);
        }
        let package = format!("{program}@{version}");
        let root = self.cached(&format!("{program}-{version}"), |root| {
            // Optimising would take far longer than the program ever runs.
            let status = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
                .args(["install", &package, "--locked", "--debug", "--root"])
                .arg(root)
                .args(["--config", "profile.dev.debug=false"])
                .args(["--config", r#"profile.dev.package."*".opt-level=0"#])
                .env("CARGO_INCREMENTAL", "0")
                .status()
                .context("cannot run cargo")?;
            ensure!(status.success(), "cargo could not install {package}");
            Ok(())
        })?;
        executable(&root.join("bin"), program)
            .with_context(|| format!("the crate {package} has no {program}"))
    }

    fn install(&self, program: &str, package: &str) -> Result<PathBuf> {
        let folder = self
            .conda_forge(&[package])
            .with_context(|| format!("{program} is needed: put it on PATH"))?;
        executable(&folder, program)
            .with_context(|| format!("the package {package} has no {program}"))
    }

    fn kubernetes_from_conda(&self, version: &str) -> Result<Binaries> {
        let (server, client) =
            (format!("kubernetes-server={version}"), format!("kubernetes-client={version}"));
        Binaries::in_folder(&self.conda_forge(&[&server, &client, ETCD_PACKAGE])?)
    }

    fn kubernetes_from_source(&self, version: &str) -> Result<Binaries> {
        let go =
            self.on_path("go").context("that version has no package, so building it needs Go")?;
        let build = |folder: &Path| go_modules::build(&go, version, folder);
        Binaries::in_folder(&self.cached(&format!("kubernetes-{version}"), build)?.join("bin"))
    }

    fn conda_forge(&self, packages: &[&str]) -> Result<PathBuf> {
        let name = packages
            .join("_")
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c), "-");
        let prefix = self.cached(&name, |prefix| {
            let installer =
                ["micromamba", "mamba", "conda"].into_iter().find_map(|name| self.on_path(name));
            let installer = installer.context("none of micromamba, mamba and conda is on PATH")?;
            let output = Command::new(&installer)
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                    "--prefix",
                ])
                .arg(prefix)
                .args(packages)
                .output()
                .with_context(|| format!("cannot run {}", installer.display()))?;
            let errors = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success(),
                "{} could not install {packages:?}: {errors}",
                installer.display()
            );
            Ok(())
        })?;
        Ok(prefix.join("bin"))
    }

    /// Conda environments cannot be moved, so a marker rather than a rename says that one is whole.
    fn cached(&self, name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let cache = std::path::absolute(&self.cache)?;
        let folder = cache.join(name);
        let marker = folder.join(".complete");
        if marker.exists() {
            return Ok(folder);
        }
        fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
        let lock = File::create(cache.join(format!("{name}.lock")))?;
        lock.lock()?;
        if !marker.exists() {
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            install(&folder)?;
            File::create(marker)?;
        }
        Ok(folder)
    }
}

fn executable(folder: &Path, name: &str) -> Option<PathBuf> {
    let path = std::path::absolute(folder.join(name)).ok()?;
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        .then_some(path)
}

fn minor_version(program: &Path, args: &[&str]) -> Option<u32> {
    let output = String::from_utf8(Command::new(program).args(args).output().ok()?.stdout).ok()?;
    output.split_once("v1.")?.1.split('.').next()?.parse().ok()
}
