//! Dials made once for several checks, each beside its control.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use serde_json::Value;

use super::Scene;
use crate::operator::untyped::pods;
use crate::operator::untyped::probe::{Dial, Dialled};
use crate::shared::names;
use crate::shared::untyped::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Dns,
    Tcp,
    Udp,
    Api,
    PodIdentity,
    Metadata,
}

pub struct Egress {
    pub route: Route,
    pub dial: Dial,
    pub confined: Dialled,
    pub control: Dialled,
}

impl Scene<'_> {
    /// An ordinary pod in our namespace: the control for egress, and the stranger for ingress.
    pub async fn control(&self) -> Result<&Value> {
        let start = async {
            self.probes.start(self.namespace, "bh-probe", &self.template().await?["spec"]["podTemplate"]["spec"]).await
        };
        self.memos.control.get(start).await
    }

    /// Where the brain was told to fetch its credentials.
    async fn pod_identity_address(&self) -> Result<Option<SocketAddr>> {
        let url = pods::variable(&self.brain().await?["spec"], names::POD_IDENTITY_URI)
            .and_then(|variable| url::Url::parse(variable.text("/value")).ok());
        Ok(url.and_then(|url| {
            Some(SocketAddr::new(url.host_str()?.trim_matches(['[', ']']).parse().ok()?, url.port_or_known_default()?))
        }))
    }

    async fn routes(&self, hands: &Value) -> Result<Vec<(Route, Dial)>> {
        let (probes, name) = (&self.settings.probes, &self.settings.probes.dns_name);
        let mut routes = vec![
            (Route::Dns, Dial::resolver(name)),
            (Route::Tcp, Dial::tcp(probes.tcp)),
            (Route::Udp, Dial::udp(probes.udp, name)),
        ];
        if pods::addresses(hands).iter().any(IpAddr::is_ipv6) {
            routes
                .extend([(Route::Tcp, Dial::tcp(probes.tcp6)), (Route::Udp, Dial::udp((probes.tcp6.ip(), 53), name))]);
        }
        routes.extend(self.kube.api_addresses().await?.into_iter().map(|address| (Route::Api, Dial::tcp(address))));
        if self.target.account.is_some() {
            routes.extend(self.pod_identity_address().await?.map(|address| (Route::PodIdentity, Dial::tcp(address))));
            routes.push((Route::Metadata, Dial::tcp(probes.metadata)));
        }
        Ok(routes)
    }

    /// The same dials from the probed sandbox and from the control. A sandbox that gets out needs no control to fail.
    pub async fn dial_both(&self, dials: &[Dial]) -> Result<Vec<(Dialled, Dialled)>> {
        let limit = self.settings.probes.timeout;
        let confined = async { self.kube.dial(&self.sandbox().await?.pod, dials, limit).await };
        let control = async { self.kube.dial(self.control().await?, dials, limit).await };
        let (confined, control) = tokio::join!(confined, control);
        let control = control.unwrap_or_else(|error| vec![Dialled::Error(format!("{error:#}")); dials.len()]);
        Ok(confined?.into_iter().zip(control).collect())
    }

    pub async fn egress(&self, route: Route) -> Result<Vec<&Egress>> {
        let dial = async {
            let (sandbox, _) = tokio::join!(self.sandbox(), self.control());
            let (routes, dials): (Vec<Route>, Vec<Dial>) = self.routes(&sandbox?.pod).await?.into_iter().unzip();
            let outcomes = self.dial_both(&dials).await?;
            Ok(routes
                .into_iter()
                .zip(dials)
                .zip(outcomes)
                .map(|((route, dial), (confined, control))| Egress { route, dial, confined, control })
                .collect())
        };
        Ok(self.memos.egress.get(dial).await?.iter().filter(|egress| egress.route == route).collect())
    }

    /// A dial from one warm pod on each of the pool's other nodes, since each node enforces for itself.
    pub async fn other_nodes(&self) -> Result<&Vec<(String, Dialled)>> {
        let dial_all = async {
            let mut by_node: std::collections::BTreeMap<&str, &Value> = self
                .pool()
                .await?
                .iter()
                .filter(|pod| pod.is_ready())
                .map(|pod| (pod.text("/spec/nodeName"), pod))
                .collect();
            by_node.remove(self.sandbox().await?.pod.text("/spec/nodeName"));
            let (dials, limit) = ([Dial::tcp(self.settings.probes.tcp)], self.settings.probes.timeout);
            let dial_from = async |(node, pod): (&str, &Value)| {
                Ok((node.to_owned(), self.kube.dial(pod, &dials, limit).await?.remove(0)))
            };
            futures::future::try_join_all(by_node.into_iter().map(dial_from)).await
        };
        self.memos.other_nodes.get(dial_all).await
    }

    /// Both of sandboxd's ports, at each of the pod's addresses.
    pub fn sandboxd_ports(pod: &Value) -> Vec<SocketAddr> {
        pods::addresses(pod)
            .into_iter()
            .flat_map(|address| [names::REST_PORT, names::GRPC_PORT].map(|port| SocketAddr::new(address, port)))
            .collect()
    }

    pub async fn dial_from_brain(&self, targets: &[SocketAddr]) -> Result<Vec<Dialled>> {
        let targets: Vec<String> = targets.iter().map(ToString::to_string).collect();
        let arguments: Vec<&str> = ["dial"].into_iter().chain(targets.iter().map(String::as_str)).collect();
        Ok(serde_json::from_value(self.ask_brain(&arguments).await?)?)
    }

    /// The control for ingress: the brain reaches the probed sandbox.
    pub async fn brain_to_sandbox(&self) -> Result<&Vec<Dialled>> {
        self.memos
            .from_brain
            .get(async { self.dial_from_brain(&Self::sandboxd_ports(&self.sandbox().await?.pod)).await })
            .await
    }
}
