//! The brain's own network policies, with `BRAIN_EGRESS=restricted`.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Result, bail};
use ipnet::IpNet;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Service;
use kube::api::ApiResource;
use serde_json::{Value, json};

use crate::operator::settings::{BrainEgress, Provider, Settings};
use crate::operator::target::{Target, cluster};
use crate::operator::template::fill;
use crate::operator::ui::Failure;
use crate::shared::kube::{ApplicationNetworkPolicy, Kube, KubeError};
use crate::shared::names;

const ADDRESS_POLICY: &str = include_str!("../../../../manifests/brain-egress.yaml");
const DOMAIN_POLICY: &str = include_str!("../../../../manifests/brain-egress-domains.yaml");

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;
/// Where the Pod Identity agent listens on every node.
const POD_IDENTITY_AGENT: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(169, 254, 170, 23)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23))];

/// What must be read from the cluster to write the policies.
#[derive(Clone, Debug)]
pub struct EgressFacts {
    /// The API's Service, and its endpoints too unless the enforcer is known to see only the Service's address.
    pub(super) api: BTreeSet<SocketAddr>,
    pub(super) dns: BTreeSet<IpAddr>,
    pub(super) uses_pod_identity: bool,
    pub(super) enforces_domains: bool,
    /// The suffix of AWS's hosts in this partition.
    pub(super) aws_domain: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct HostAndPort {
    host: String,
    port: u16,
}

impl EgressFacts {
    /// `None` when the brain's egress is open, or when there is no cluster to ask, which preflight reports.
    pub async fn read(target: &Target) -> Result<Option<Self>> {
        let BrainEgress::Restricted(ranges) = &target.settings.egress else { return Ok(None) };
        let Ok(kube) = target.kube() else { return Ok(None) };
        let system_services = kube.namespaced::<Service>("kube-system");
        let domain_policies = ApiResource::erase::<ApplicationNetworkPolicy>(&());
        let (api_addresses, dns_service, has_domain_policies) = tokio::try_join!(
            cluster::api_addresses(kube),
            async { Ok(system_services.get("kube-dns").await?) },
            async { Ok(cluster::has_crd(kube, &domain_policies).await?) },
        )?;

        let account = target.account.as_ref();
        let eks_cluster = account.and_then(|account| account.cluster.present());
        // Only Auto Mode's nodes enforce domain names.
        let is_auto_mode = eks_cluster.is_some_and(|cluster| cluster.auto_mode);
        let enforces_domains = has_domain_policies && is_auto_mode;
        if !enforces_domains && ranges.is_empty() {
            bail!(
                Failure::usage("this cluster cannot limit egress by domain, so the brain would not reach its model")
                    .hint("set BRAIN_EGRESS_RANGES to the addresses of the model and the destinations")
            );
        }
        let mut dns = dns_service.as_ref().map(cluster_ips).unwrap_or_default();
        // Auto Mode's nodes ignore the Service, which may be a dummy or serve the cluster's other nodes.
        if is_auto_mode || dns_service.is_none() {
            dns.extend(api_addresses.iter().map(|api| auto_mode_dns_address(api.ip())));
        }
        let mut api = BTreeSet::from_iter(api_addresses);
        // The VPC CNI judges a packet before the Service's address is translated. EKS replaces the endpoints over time.
        let has_vpc_cni = !target.settings.probe_enforcement && (enforces_domains || has_vpc_cni_agent(kube).await?);
        if !has_vpc_cni {
            api.extend(cluster::api_endpoints(kube).await?);
        }
        let identity = account.and_then(|account| account.identity.as_ref().ok());
        Ok(Some(Self {
            api,
            dns,
            uses_pod_identity: account.is_some(),
            enforces_domains,
            aws_domain: aws_domain(identity.map_or("aws", |identity| identity.partition())),
        }))
    }

    pub fn is_api_address(&self, address: IpAddr) -> bool {
        self.api.iter().any(|api| api.ip() == address)
    }

    /// The body of the NetworkPolicy.
    pub(super) fn address_policy(&self, settings: &Settings, provider: Option<Provider>) -> Value {
        let named = self.named_hosts(settings, provider);
        let mut rules = Vec::new();
        rules.extend(self.dns_rules());
        rules.extend(self.api.iter().map(|api| address_rule(api.ip(), &[api.port()])));
        if self.uses_pod_identity {
            rules.extend(POD_IDENTITY_AGENT.map(|agent| address_rule(agent, &[HTTP_PORT])));
        }
        for HostAndPort { host, port } in &named {
            if let Ok(address) = host.parse::<IpAddr>() {
                rules.push(address_rule(address, &[*port]));
            }
        }
        let named_ports: BTreeSet<u16> = named.iter().map(|named| named.port).collect();
        for range in settings.egress.ranges() {
            let ports = match range.port {
                Some(port) => vec![port],
                None => named_ports.iter().copied().collect(),
            };
            rules.push(address_rule(range.cidr, &ports));
        }
        fill(ADDRESS_POLICY, &json!({"addresses": rules}))
    }

    /// The body of the ApplicationNetworkPolicy, or `None` when it would allow nothing or not be enforced.
    pub(super) fn domain_policy(&self, settings: &Settings, provider: Option<Provider>) -> Option<Value> {
        let mut rules = Vec::new();
        for HostAndPort { host, port } in self.named_hosts(settings, provider) {
            if host.parse::<IpAddr>().is_err() {
                rules.push(rule(json!({"domainNames": [host]}), &[port]));
            }
        }
        if !self.enforces_domains || rules.is_empty() {
            return None;
        }
        rules.extend(self.dns_rules());
        Some(fill(DOMAIN_POLICY, &json!({"domains": rules})))
    }

    fn dns_rules(&self) -> impl Iterator<Item = Value> {
        self.dns.iter().map(|&server| address_rule(server, &[names::DNS_PORT]))
    }

    /// Unless it is given a URL, Claude Code begins each turn by waiting for a second host, which is not allowed.
    pub(super) fn bedrock_url(&self, settings: &Settings) -> String {
        format!("https://{}", self.bedrock_host(settings))
    }

    fn bedrock_host(&self, settings: &Settings) -> String {
        format!("bedrock-runtime.{}.{}", settings.aws.region, self.aws_domain)
    }

    /// The model, and the destinations of `http_request` and the gateway.
    fn named_hosts(&self, settings: &Settings, provider: Option<Provider>) -> BTreeSet<HostAndPort> {
        let mut hosts = BTreeSet::from([self.model_host(settings, provider)]);
        for destination in settings.brain_destinations() {
            hosts.insert(HostAndPort { host: destination.host.clone(), port: destination.port });
        }
        hosts
    }

    fn model_host(&self, settings: &Settings, provider: Option<Provider>) -> HostAndPort {
        let (endpoint, usual_host) = match provider {
            Some(Provider::Anthropic) => (&settings.model.anthropic_endpoint, names::ANTHROPIC_HOST.to_owned()),
            Some(Provider::Bedrock) | None => (&settings.model.bedrock_endpoint, self.bedrock_host(settings)),
        };
        match endpoint {
            Some(endpoint) => HostAndPort { host: endpoint.host().into(), port: endpoint.port() },
            None => HostAndPort { host: usual_host, port: HTTPS_PORT },
        }
    }
}

fn address_rule(addresses: impl Into<IpNet>, ports: &[u16]) -> Value {
    rule(json!({"ipBlock": {"cidr": addresses.into().to_string()}}), ports)
}

/// The rule is JSON rather than the typed one, since the order of its keys feeds the `applied` digest.
fn rule(peer: Value, ports: &[u16]) -> Value {
    let mut allowed: Vec<Value> = ports.iter().map(|port| json!({"protocol": "TCP", "port": port})).collect();
    if ports.contains(&names::DNS_PORT) {
        allowed.push(json!({"protocol": "UDP", "port": names::DNS_PORT}));
    }
    json!({"to": [peer], "ports": allowed})
}

fn cluster_ips(service: &Service) -> BTreeSet<IpAddr> {
    let listed = service.spec.iter().filter_map(|spec| spec.cluster_ips.as_ref()).flatten();
    listed.filter_map(|address| address.parse().ok()).collect()
}

async fn has_vpc_cni_agent(kube: &Kube) -> Result<bool, KubeError> {
    Ok(kube.namespaced::<DaemonSet>("kube-system").get("aws-node").await?.is_some())
}

/// EKS Auto Mode needs no DNS Service, and answers at the tenth address of the range that holds the API's.
fn auto_mode_dns_address(api: IpAddr) -> IpAddr {
    match api {
        IpAddr::V4(api) => Ipv4Addr::from_bits(api.to_bits() & !0xff | 10).into(),
        IpAddr::V6(api) => Ipv6Addr::from_bits(api.to_bits() & !0xff | 10).into(),
    }
}

fn aws_domain(partition: &str) -> &'static str {
    match partition {
        "aws-cn" => "amazonaws.com.cn",
        "aws-eusc" => "amazonaws.eu",
        _ => "amazonaws.com",
    }
}
