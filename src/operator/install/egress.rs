//! The brain's own network policies, with `BRAIN_EGRESS=restricted`.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::operator::settings::{BrainEgress, Provider, Settings};
use crate::operator::target::Target;
use crate::operator::template::fill;
use crate::operator::ui::Failure;
use crate::shared::kube::Select;
use crate::shared::untyped::{Object, kinds};

/// What must be read from the cluster to write the policies.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// Enforcers differ on whether they see a Service's address or its endpoints', so both are allowed.
    api: BTreeSet<SocketAddr>,
    dns: BTreeSet<IpAddr>,
    pod_identity: bool,
    by_domain: bool,
    /// The suffix of AWS's hosts in this partition.
    aws_domain: String,
}

/// EKS Auto Mode has no DNS Service, and answers at the tenth address of the Service range.
fn tenth(api: IpAddr) -> IpAddr {
    match api {
        IpAddr::V4(v4) => std::net::Ipv4Addr::from_bits(v4.to_bits() & !0xff | 10).into(),
        IpAddr::V6(v6) => std::net::Ipv6Addr::from_bits(v6.to_bits() & !0xff | 10).into(),
    }
}

impl Surroundings {
    /// `None` when the brain's egress is open.
    pub async fn read(target: &Target) -> Result<Option<Self>> {
        let (BrainEgress::Restricted(ranges), Ok(kube)) = (&target.settings.egress, target.kube()) else {
            return Ok(None);
        };
        let (services, slices, dns, has_domains) = tokio::try_join!(
            kube.api_addresses(),
            kube.list(kinds::ENDPOINT_SLICE, "default", Select::Labels("kubernetes.io/service-name=kubernetes")),
            kube.get(kinds::SERVICE, "kube-system", "kube-dns"),
            kube.has_crd(kinds::APPLICATION_POLICY),
        )?;
        let addresses =
            |texts: Vec<&str>| texts.into_iter().filter_map(|text| text.parse().ok()).collect::<BTreeSet<IpAddr>>();
        let endpoints = slices.iter().flat_map(|slice| {
            let port = slice["ports"][0]["port"].as_u64().unwrap_or(443) as u16;
            slice
                .items("/endpoints")
                .iter()
                .flat_map(|endpoint| addresses(endpoint.texts("/addresses")))
                .map(move |address| SocketAddr::new(address, port))
        });
        // Only Auto Mode's nodes enforce domain names.
        let by_domain = has_domains
            && target
                .account
                .as_ref()
                .and_then(|account| account.cluster.present())
                .is_some_and(|cluster| cluster.auto_mode);
        if !by_domain && ranges.is_empty() {
            bail!(
                Failure::usage("this cluster cannot limit egress by domain, so the brain would not reach its model")
                    .hint("set BRAIN_EGRESS_RANGES to the addresses of the model and the destinations")
            );
        }
        let partition = target
            .account
            .as_ref()
            .and_then(|account| account.identity.as_ref().ok())
            .map(|identity| identity.partition());
        Ok(Some(Self {
            dns: dns.map_or_else(
                || services.iter().map(|service| tenth(service.ip())).collect(),
                |dns| addresses(dns.texts("/spec/clusterIPs")),
            ),
            api: endpoints.chain(services.iter().copied()).collect(),
            pod_identity: target.account.is_some(),
            by_domain,
            aws_domain: [("aws-cn", "amazonaws.com.cn"), ("aws-eusc", "amazonaws.eu")]
                .into_iter()
                .find(|known| Some(known.0) == partition)
                .map_or("amazonaws.com", |known| known.1)
                .into(),
        }))
    }

    /// The hosts and ports of the model and of the named destinations.
    fn named(&self, settings: &Settings, provider: Option<Provider>) -> BTreeSet<(String, u16)> {
        let (endpoint, usual) = match provider {
            Some(Provider::Anthropic) => (&settings.model.anthropic_endpoint, "api.anthropic.com".to_owned()),
            _ => (
                &settings.model.bedrock_endpoint,
                format!("bedrock-runtime.{}.{}", settings.aws.region, self.aws_domain),
            ),
        };
        let given = endpoint.as_ref().and_then(|endpoint| url::Url::parse(endpoint.as_str()).ok());
        let model = given
            .and_then(|url| Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port_or_known_default()?)))
            .unwrap_or((usual, 443));
        settings
            .destinations
            .iter()
            .map(|destination| (destination.host.clone(), destination.port))
            .chain([model])
            .collect()
    }

    pub fn address_policy(&self, settings: &Settings, provider: Option<Provider>) -> Value {
        let named = self.named(settings, provider);
        let usual_ports: BTreeSet<u16> = named.iter().map(|(_, port)| *port).collect();
        let host = |address: IpAddr| format!("{address}/{}", if address.is_ipv4() { 32 } else { 128 });
        let mut allowed: Vec<(String, BTreeSet<u16>)> =
            self.dns.iter().map(|address| (host(*address), [53].into())).collect();
        allowed.extend(self.api.iter().map(|address| (host(address.ip()), [address.port()].into())));
        allowed.extend(
            ["169.254.170.23/32", "fd00:ec2::23/128"]
                .into_iter()
                .filter(|_| self.pod_identity)
                .map(|cidr| (cidr.into(), [80].into())),
        );
        allowed.extend(named.iter().filter_map(|(name, port)| Some((host(name.parse().ok()?), [*port].into()))));
        allowed.extend(settings.egress.ranges().iter().map(|range| {
            (range.cidr.to_string(), range.port.map_or_else(|| usual_ports.clone(), |port| [port].into()))
        }));
        let rules: Vec<Value> =
            allowed.into_iter().map(|(cidr, ports)| rule(json!({"ipBlock": {"cidr": cidr}}), ports)).collect();
        fill(include_str!("../../../manifests/brain-egress.yaml"), &json!({"addresses": rules}))
    }

    pub fn domain_policy(&self, settings: &Settings, provider: Option<Provider>) -> Option<Value> {
        let domains = self.named(settings, provider).into_iter().filter(|(name, _)| name.parse::<IpAddr>().is_err());
        let rules: Vec<Value> =
            domains.map(|(name, port)| rule(json!({"domainNames": [name]}), [port].into())).collect();
        (self.by_domain && !rules.is_empty())
            .then(|| fill(include_str!("../../../manifests/brain-egress-domains.yaml"), &json!({"domains": rules})))
    }
}

fn rule(peer: Value, ports: BTreeSet<u16>) -> Value {
    let udp = ports.contains(&53).then(|| json!({"protocol": "UDP", "port": 53}));
    json!({"to": [peer], "ports": ports.iter().map(|port| json!({"protocol": "TCP", "port": port})).chain(udp).collect::<Vec<_>>()})
}
