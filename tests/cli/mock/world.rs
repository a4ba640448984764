//! All that the mock services hold. A new world is an EKS Auto Mode cluster that meets every requirement.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde_json::{Value, json};

use super::account::Account;
use super::controllers;
use super::exec::Outcome;
use super::store::Store;

/// The first four are agent-sandbox's.
pub const CRDS: [&str; 6] = [
    "sandboxes.agents.x-k8s.io",
    "sandboxtemplates.extensions.agents.x-k8s.io",
    "sandboxwarmpools.extensions.agents.x-k8s.io",
    "sandboxclaims.extensions.agents.x-k8s.io",
    "policyendpoints.networking.k8s.aws",
    "applicationnetworkpolicies.networking.k8s.aws",
];

#[derive(Clone)]
pub struct World {
    pub account: Account,
    pub cluster: Store,
    /// How many more pods EKS admits without their Pod Identity credentials.
    pub late_admissions: usize,
    /// The resources on which an access review denies every verb.
    pub forbidden_resources: Vec<&'static str>,
    /// What a command does in any pod, by its first words. No other command can be started.
    pub commands: BTreeMap<&'static str, Outcome>,
    /// The namespace whose brain applies the Secret of its rules at once, and says so when it is asked.
    pub rules_apply_in: Option<&'static str>,
    /// What the log of any pod holds.
    pub pod_log: String,
    /// Files that anybody can download, by their path.
    pub downloads: BTreeMap<&'static str, String>,
    /// What admission does to each object that `bh` or a controller writes.
    pub mutation: fn(&mut Value),
}

impl World {
    pub fn new() -> Self {
        let mut cluster = Store::default();
        for object in shared_objects() {
            cluster.put(object);
        }
        let commands = BTreeMap::from([("bh pod jobs", Outcome::Prints(json!({"jobs": []}).to_string()))]);
        Self {
            account: Account::new(),
            cluster,
            late_admissions: 0,
            forbidden_resources: Vec::new(),
            commands,
            rules_apply_in: None,
            pod_log: String::new(),
            downloads: BTreeMap::new(),
            mutation: |_| {},
        }
    }

    /// Stores an object as somebody other than `bh` would, and lets the controllers react.
    pub fn put(&mut self, object: Value) {
        self.cluster.put(object);
        self.reconcile();
    }

    /// Has the brain name its DNS server, and reach that and every other address.
    pub fn let_the_brain_dial(&mut self) {
        let facts = json!({"protocol": 1, "version": "0", "disks": [], "listening": [], "resolvers": ["192.0.2.10"]});
        self.commands.insert("bh pod facts", Outcome::Prints(facts.to_string()));
        self.commands.insert("bh pod dial", Outcome::Prints(json!(["reached"]).to_string()));
    }

    pub fn outcome_of(&self, command: &str) -> Option<Outcome> {
        if command == "bh pod facts"
            && let Some(namespace) = self.rules_apply_in
        {
            return Some(Outcome::Prints(self.facts_of_the_brain(namespace).to_string()));
        }
        self.commands.iter().find(|(start, _)| command.starts_with(**start)).map(|(_, outcome)| outcome.clone())
    }

    fn facts_of_the_brain(&self, namespace: &str) -> Value {
        let document = match self.cluster.get("secrets", namespace, "brain-rules") {
            Some(secret) => BASE64_STANDARD.decode(secret["data"]["rules.json"].as_str().unwrap()).unwrap(),
            None => {
                let brain = self.cluster.get("deployments", namespace, "brain").unwrap();
                let annotations = &brain["spec"]["template"]["metadata"]["annotations"];
                annotations["brain-and-hands/config"].as_str().unwrap().into()
            }
        };
        let rules: Value = serde_json::from_slice(&document).unwrap();
        json!({"protocol": 1, "version": "0", "disks": [], "listening": [], "rules": {"rules": rules}})
    }

    pub fn reconcile(&mut self) {
        controllers::reconcile(&mut self.cluster, &self.account, &mut self.late_admissions, self.mutation);
    }
}

/// The Deployment of agent-sandbox's controller, in good health.
pub fn sandbox_controller() -> Value {
    let name = "agent-sandbox-controller";
    let container = json!({"name": name, "image": "registry.test/controller:v1.0.10", "args": ["--extensions"]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "sandboxes"},
        "spec": {"selector": {}, "template": {"spec": {"containers": [container]}}},
        "status": {"availableReplicas": 1, "conditions": [{"type": "Available", "status": "True"}]},
    })
}

fn shared_objects() -> Vec<Value> {
    let mut objects = vec![
        sandbox_controller(),
        json!({
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "isolated-sandbox"},
            "handler": "nitro",
        }),
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "amazon-vpc-cni", "namespace": "kube-system"},
            "data": {"enable-network-policy-controller": "true"},
        }),
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "kubernetes", "namespace": "default"},
            "spec": {"clusterIPs": ["192.0.2.1"], "ports": [{"port": 443}]},
        }),
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "name": "kubernetes",
                "namespace": "default",
                "labels": {"kubernetes.io/service-name": "kubernetes"},
            },
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["198.51.100.7"]}],
            "ports": [{"port": 6443}],
        }),
    ];
    for name in CRDS {
        let kind = "CustomResourceDefinition";
        objects.push(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": kind, "metadata": {"name": name}}));
    }
    objects
}
