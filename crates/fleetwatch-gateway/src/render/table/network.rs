//! Services and ingresses.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{Cell, Column, Printable, Row, object::Object, template::LabelSet};

const MAX_HOSTS_SHOWN: usize = 3;

pub(super) type Service = Object<ServiceSpec, Status>;
pub(super) type Ingress = Object<IngressSpec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServiceSpec {
    r#type: String,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    external_name: String,
    ports: Vec<Port>,
    selector: LabelSet,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    port: i32,
    node_port: i32,
    protocol: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct IngressSpec {
    ingress_class_name: String,
    rules: Vec<Rule>,
    tls: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    host: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    load_balancer: LoadBalancer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    ingress: Vec<LoadBalancerIngress>,
}

#[derive(Deserialize)]
struct LoadBalancerIngress {
    ip: Option<String>,
    hostname: Option<String>,
}

impl Printable for Service {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Type", "How the service is exposed.").of("spec.type"),
            Column::text("Cluster-IP", "Its primary address inside the cluster.")
                .of("spec.clusterIP"),
            Column::text("External-IP", "Its addresses outside the cluster.")
                .of("spec.type spec.externalIPs spec.externalName status.loadBalancer"),
            Column::text("Port(s)", "Its ports, each with any node port and its protocol.")
                .of("spec.ports"),
            Column::age(),
            Column::text("Selector", "The labels of the pods behind it.")
                .of("spec.selector")
                .wide(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Self { metadata, spec, status } = self;
        let external = match spec.r#type.as_str() {
            "ClusterIP" | "NodePort" => Cell::text_or_none(spec.external_ips.join(",")),
            "LoadBalancer" => {
                let addresses = [status.addresses(), spec.external_ips].concat();
                Cell::text_or(addresses.join(","), "<pending>")
            }
            "ExternalName" => spec.external_name.into(),
            _ => "<unknown>".into(),
        };
        let ports = spec.ports.iter().map(|Port { port, node_port, protocol }| match node_port {
            1.. => format!("{port}:{node_port}/{protocol}"),
            _ => format!("{port}/{protocol}"),
        });
        Row::new([
            metadata.name(),
            spec.r#type.into(),
            Cell::text_or_none(spec.cluster_ip),
            external,
            Cell::text_or_none(ports.collect::<Vec<_>>().join(",")),
            metadata.age(now),
            spec.selector.cell(),
        ])
    }
}

impl Printable for Ingress {
    fn columns() -> Vec<Column> {
        vec![
            Column::name(),
            Column::text("Class", "The class of controller that should serve the ingress.")
                .of("spec.ingressClassName"),
            Column::text("Hosts", "The hosts that its rules name.").of("spec.rules.host"),
            Column::text("Address", "Where its load balancer is reached.")
                .of("status.loadBalancer"),
            Column::text("Ports", "The ports that it answers on.").of("spec.tls"),
            Column::age(),
        ]
    }

    fn row(self, now: Timestamp) -> Row {
        let Self { metadata, spec, status } = self;
        Row::new([
            metadata.name(),
            Cell::text_or_none(spec.ingress_class_name),
            Cell::text_or(hosts(&spec.rules), "*"),
            status.addresses().join(",").into(),
            if spec.tls.is_empty() { "80" } else { "80, 443" }.into(),
            metadata.age(now),
        ])
    }
}

impl Status {
    fn addresses(self) -> Vec<String> {
        let addresses =
            self.load_balancer.ingress.into_iter().filter_map(|it| it.ip.or(it.hostname));
        addresses.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

fn hosts(rules: &[Rule]) -> String {
    let mut unread = rules.iter().map(|rule| rule.host.as_str());
    let named = unread.by_ref().filter(|host| !host.is_empty());
    let shown = named.take(MAX_HOSTS_SHOWN).collect::<Vec<_>>().join(",");
    match unread.next() {
        Some(_) => format!("{shown} + {} more...", rules.len() - MAX_HOSTS_SHOWN),
        None => shown,
    }
}
