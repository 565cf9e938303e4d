//! A local process in place of a pod, for clusters that have no kubelet.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::SocketAddr,
    path::Path,
};

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Container, PodSpec, Probe, Secret},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::Api;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::{Cluster, Kubeconfig, Port, Process, Scratch, eventually_ok};

/// One replica of a Deployment: a program with its container's arguments, environment and mounted
/// files, and its ServiceAccount's token in `KUBECONFIG`.
///
/// Mount paths become scratch folders, and the container's ports become free ones on loopback.
/// It is killed when dropped, and shows its log if the test has failed.
#[derive(Debug)]
pub struct StandIn {
    process: Process,
    container: Container,
    ports: BTreeMap<String, Port>,
    kubeconfig: Kubeconfig,
    files: Scratch,
}

impl StandIn {
    /// Starts `program` as the first container of a Deployment that is in `cluster`.
    pub async fn start(cluster: &Cluster, namespace: &str, name: &str, program: &Path) -> Self {
        let deployment = Api::<Deployment>::namespaced(cluster.client(), namespace).get(name).await;
        let pod = deployment.expect("read the Deployment").spec.and_then(|spec| spec.template.spec);
        let pod = pod.expect("the Deployment has a pod template");
        let (container, files) =
            (pod.containers[0].clone(), Scratch::new().expect("make a folder"));

        let mut args = container.args.clone().unwrap_or_default();
        for mount in container.volume_mounts.iter().flatten() {
            let folder = files.path().join(&mount.name);
            fs::create_dir(&folder).expect("make a volume's folder");
            for (key, content) in volume(cluster, namespace, &pod, &mount.name).await {
                fs::write(folder.join(key), content).expect("write a volume's file");
            }
            let folder = folder.to_string_lossy();
            args.iter_mut().for_each(|arg| *arg = arg.replace(&mount.mount_path, &folder));
        }
        let mut ports = BTreeMap::new();
        for declared in container.ports.iter().flatten() {
            let (port, ending) =
                (Port::reserve().expect("reserve a port"), format!(":{}", declared.container_port));
            let listen = args.iter_mut().find(|arg| arg.ends_with(&ending));
            let listen = listen.unwrap_or_else(|| panic!("no argument ends with {ending}"));
            let (flag, _) = listen.split_once('=').expect("the argument is FLAG=ADDRESS");
            *listen = format!("{flag}={}", port.address());
            ports.insert(declared.name.clone().expect("the port has a name"), port);
        }

        let account = pod.service_account_name.as_deref().unwrap_or("default");
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = cluster.send("POST", &path, Some(("application/json", &json!({})))).await;
        let reply: serde_json::Value =
            serde_json::from_str(&reply.expect("request a token")).expect("the reply is JSON");
        let kubeconfig =
            cluster.kubeconfig().with_token(reply["status"]["token"].as_str().expect("a token"));
        let file = files.write("kubeconfig", kubeconfig.text()).expect("write the kubeconfig");
        let log = File::create(files.path().join("log")).expect("make the log");
        let process = Process::spawn(program, |command| {
            command.args(args).env_clear().env("KUBECONFIG", file).stderr(log);
            for variable in container.env.iter().flatten() {
                command.env(&variable.name, variable.value.as_deref().unwrap_or_default());
            }
        });
        Self { process: process.expect("start the program"), container, ports, kubeconfig, files }
    }

    /// Where the container's port of this name is.
    pub fn address(&self, port: &str) -> SocketAddr {
        self.ports.get(port).unwrap_or_else(|| panic!("there is no port {port}")).address()
    }

    /// A kubeconfig with the ServiceAccount's token.
    pub fn kubeconfig(&self) -> &Kubeconfig {
        &self.kubeconfig
    }

    /// What it has written to stderr.
    pub fn log(&self) -> String {
        fs::read_to_string(self.files.path().join("log")).expect("read the log")
    }

    /// Waits until each of the container's probes has passed.
    pub async fn ready(&mut self) {
        let Container { startup_probe, liveness_probe, readiness_probe, .. } = &self.container;
        let probes = [startup_probe, liveness_probe, readiness_probe].into_iter().flatten();
        for url in probes.map(|probe| self.url(probe)).collect::<Vec<_>>() {
            eventually_ok(&url, || {
                let ended = self.process.child().try_wait().expect("look at the process");
                assert_eq!(ended, None, "the program has ended");
                let url = url.clone();
                let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
                async { spawn_blocking(move || agent.get(url).call()).await.expect("probe") }
            })
            .await;
        }
    }

    fn url(&self, probe: &Probe) -> String {
        let request = probe.http_get.as_ref().expect("the probe is an HTTP GET");
        let IntOrString::String(port) = &request.port else { panic!("the probe names no port") };
        format!("http://{}{}", self.address(port), request.path.as_deref().unwrap_or("/"))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{} logged:\n{}", self.container.name, self.log());
        }
    }
}

/// The files of a volume that comes from a ConfigMap or a Secret.
async fn volume(
    cluster: &Cluster,
    namespace: &str,
    pod: &PodSpec,
    name: &str,
) -> Vec<(String, Vec<u8>)> {
    let volume = pod.volumes.iter().flatten().find(|volume| volume.name == name);
    let volume = volume.expect("the mount names a volume");
    if let Some(source) = &volume.config_map {
        let map = Api::<ConfigMap>::namespaced(cluster.client(), namespace).get(&source.name).await;
        let data = map.expect("read the ConfigMap").data.unwrap_or_default();
        return data.into_iter().map(|(key, text)| (key, text.into_bytes())).collect();
    }
    let name = volume.secret.as_ref().and_then(|source| source.secret_name.as_deref());
    let secrets = Api::<Secret>::namespaced(cluster.client(), namespace);
    let secret = secrets.get(name.expect("the volume is a ConfigMap or a Secret")).await;
    let data = secret.expect("read the Secret").data.unwrap_or_default();
    data.into_iter().map(|(key, bytes)| (key, bytes.0)).collect()
}
