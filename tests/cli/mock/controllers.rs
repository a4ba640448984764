//! Just enough of the controllers: the brain's Deployment and the warm pool get ready pods at once, and lose them
//! at once when they change or go.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::account::Account;
use super::store::{Key, Store, now};

/// Marks what a controller made, so that it is deleted once nothing wants it.
const MADE_BY_CONTROLLER: &str = "mock.test/made-by-controller";

pub fn reconcile(cluster: &mut Store, account: &Account, late_admissions: &mut usize, mutation: fn(&mut Value)) {
    let mut wanted = Vec::new();
    for deployment in cluster.list("deployments") {
        if deployment["metadata"]["name"] == "brain" {
            wanted.push(deployment_pod(&deployment));
            mark_ready(cluster, deployment);
        }
    }
    for pool in cluster.list("sandboxwarmpools") {
        if let Some(template) = cluster.get("sandboxtemplates", &Key::of(&pool).namespace, "hands") {
            wanted.extend(warm_sandboxes_and_pods(&pool, &template));
            mark_ready(cluster, pool);
        }
    }
    collect_garbage(cluster, &wanted);
    for mut object in wanted {
        let key = Key::of(&object);
        if cluster.get(&key.plural, &key.namespace, &key.name).is_some() {
            continue;
        }
        if object["spec"]["serviceAccountName"] == "brain" && account.association_in(&key.namespace).is_some() {
            match *late_admissions {
                0 => inject_pod_identity(&mut object["spec"]),
                _ => *late_admissions -= 1,
            }
        }
        object["metadata"]["annotations"][MADE_BY_CONTROLLER] = json!("true");
        mutation(&mut object);
        cluster.put(object);
    }
}

fn collect_garbage(cluster: &mut Store, wanted: &[Value]) {
    let wanted: Vec<Key> = wanted.iter().map(Key::of).collect();
    for object in [cluster.list("pods"), cluster.list("sandboxes")].concat() {
        let key = Key::of(&object);
        if object["metadata"]["annotations"][MADE_BY_CONTROLLER].is_string() && !wanted.contains(&key) {
            cluster.delete(&key.plural, &key.namespace, &key.name);
        }
    }
}

fn mark_ready(cluster: &mut Store, mut owner: Value) {
    let replicas = &owner["spec"]["replicas"];
    owner["status"] = json!({
        "observedGeneration": owner["metadata"]["generation"],
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": replicas,
    });
    cluster.put(owner);
}

/// A pod's name holds this hash, so a changed template makes a new pod.
fn template_hash(template: &Value) -> String {
    let mut template = template.clone();
    template.sort_all_objects();
    hex::encode(&Sha256::digest(template.to_string())[..4])
}

/// The controller labels a pod with the 32-bit FNV-1a hashes of its template's name and its pool's.
fn name_hash(name: &str) -> String {
    let hash = name.bytes().fold(0x811c_9dc5, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{hash:08x}")
}

fn owner_references(api_version: &str, kind: &str, name: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": format!("uid-{name}"), "controller": true}])
}

fn ready_conditions() -> Value {
    json!([{"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": now()}])
}

fn ready_pod(metadata: Value, spec: &Value) -> Value {
    let status = json!({"phase": "Running", "conditions": ready_conditions()});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
}

fn deployment_pod(deployment: &Value) -> Value {
    let template = &deployment["spec"]["template"];
    let hash = template_hash(template);
    let mut metadata = template["metadata"].clone();
    metadata["name"] = json!(format!("brain-{hash}-0"));
    metadata["namespace"] = deployment["metadata"]["namespace"].clone();
    metadata["labels"]["pod-template-hash"] = json!(hash);
    metadata["ownerReferences"] = owner_references("apps/v1", "ReplicaSet", &format!("brain-{hash}"));
    ready_pod(metadata, &template["spec"])
}

fn warm_sandboxes_and_pods(pool: &Value, template: &Value) -> Vec<Value> {
    let pool_name = pool["metadata"]["name"].as_str().unwrap();
    let template_name = template["metadata"]["name"].as_str().unwrap();
    let template = &template["spec"];
    let mut objects = Vec::new();
    for index in 0..pool["spec"]["replicas"].as_u64().unwrap() {
        let name = format!("{pool_name}-{}-{index}", template_hash(template));
        let mut metadata = json!({
            "name": name,
            "namespace": pool["metadata"]["namespace"],
            "labels": {
                "agents.x-k8s.io/sandbox-template-ref-hash": name_hash(template_name),
                "agents.x-k8s.io/warm-pool-sandbox": name_hash(pool_name),
            },
            "ownerReferences": owner_references("extensions.agents.x-k8s.io/v1beta1", "SandboxWarmPool", pool_name),
        });
        let mut spec = json!({"podTemplate": template["podTemplate"]});
        if let Some(volumes) = template.get("volumeClaimTemplates") {
            spec["volumeClaimTemplates"] = volumes.clone();
        }
        objects.push(json!({
            "apiVersion": "agents.x-k8s.io/v1beta1",
            "kind": "Sandbox",
            "metadata": metadata,
            "spec": spec,
            "status": {"conditions": ready_conditions()},
        }));
        metadata["ownerReferences"] = owner_references("agents.x-k8s.io/v1beta1", "Sandbox", &name);
        objects.push(ready_pod(metadata, &template["podTemplate"]["spec"]));
    }
    objects
}

/// What EKS's webhook adds to a pod whose ServiceAccount has an association.
fn inject_pod_identity(spec: &mut Value) {
    for name in ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] {
        push(&mut spec["containers"][0]["env"], json!({"name": name, "value": "set by the webhook"}));
    }
    push(&mut spec["volumes"], json!({"name": "eks-pod-identity-token"}));
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
