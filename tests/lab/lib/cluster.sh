# shellcheck shell=bash
# Kubernetes as plain processes, and what runs on it before a test begins.

KUBE_BIN=$LAB_CACHE/conda/bin
VOLUME_COUNT=8

start_etcd() {
  # Its data lasts one start, so memory serves, and a busy disk cannot stall the cluster.
  daemon etcd etcd --data-dir "$LAB_RUN/etcd" --logger zap --log-level warn \
    --heartbeat-interval 20 --election-timeout 200 \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380
}

start_apiserver() {
  local pki=$LAB_STATE/pki
  daemon apiserver "$KUBE_BIN/kube-apiserver" \
    --etcd-servers=http://127.0.0.1:2379 \
    --advertise-address=10.244.0.1 --secure-port=6443 --service-cluster-ip-range=10.96.0.0/24 \
    --tls-cert-file="$pki/apiserver.crt" --tls-private-key-file="$pki/apiserver.key" \
    --client-ca-file="$pki/ca.crt" --authorization-mode=RBAC \
    --authentication-token-webhook-config-file="$LAB_STATE/etc/token-webhook.yaml" \
    --authentication-token-webhook-version=v1 --authentication-token-webhook-cache-ttl=5s \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$pki/sa.key" --service-account-signing-key-file="$pki/sa.key" \
    --kubelet-client-certificate="$pki/admin.crt" --kubelet-client-key="$pki/admin.key" \
    --kubelet-preferred-address-types=InternalIP \
    --allow-privileged --disable-admission-plugins=TaintNodesByCondition
}

api_ready() {
  local pki=$LAB_STATE/pki
  curl -fsS -m 5 --cacert "$pki/ca.crt" --cert "$pki/admin.crt" --key "$pki/admin.key" \
    https://10.244.0.1:6443/readyz
}

start_kubernetes() {
  local etc=$LAB_STATE/etc file
  for file in kubeconfig token-webhook kubelet kube-proxy; do
    render "$file.yaml" >"$etc/$file.yaml"
  done
  # A copy, so that a test that edits its kubeconfig does not edit the daemons'.
  install -m 600 "$etc/kubeconfig.yaml" "$KUBECONFIG"

  await_daemon standins curl -fsS -m 2 http://10.100.0.3:4500/ready
  await_daemon etcd curl -fsS -m 2 http://127.0.0.1:2379/health
  start_apiserver
  await_daemon apiserver api_ready

  # The EKS stand-in reports Auto Mode, so the node has the label of Auto Mode's nodes.
  daemon kubelet "$KUBE_BIN/kubelet" --config="$etc/kubelet.yaml" --kubeconfig="$etc/kubeconfig.yaml" \
    --node-ip=10.244.0.1,fd00:244::1 --node-labels=eks.amazonaws.com/compute-type=auto
  start_controllers
}

start_controllers() {
  local etc=$LAB_STATE/etc
  local client=(--kubeconfig="$etc/kubeconfig.yaml" --kube-api-qps=500 --kube-api-burst=1000
    --leader-elect=false --secure-port=0)
  daemon controller-manager "$KUBE_BIN/kube-controller-manager" "${client[@]}" \
    --root-ca-file="$LAB_STATE/pki/ca.crt" --service-account-private-key-file="$LAB_STATE/pki/sa.key" \
    --concurrent-namespace-syncs=30 --concurrent-gc-syncs=50 --node-monitor-grace-period=10m \
    --pvclaimbinder-sync-period=2s
  daemon scheduler "$KUBE_BIN/kube-scheduler" "${client[@]}"
  daemon kube-proxy "$KUBE_BIN/kube-proxy" --config="$etc/kube-proxy.yaml"
}

restart_controllers() {
  local name
  for name in controller-manager scheduler kube-proxy; do
    kill_daemon "$name"
  done
  start_controllers
}

local_volumes() {
  local number volume
  for ((number = 1; number <= VOLUME_COUNT; number++)); do
    install -dm 777 "$LAB_STATE/data/volumes/$number"
    volume=$(render volume.yaml)
    printf -- '---\n%s\n' "${volume//@NUMBER@/$number}"
  done
}

install_addons() {
  local_volumes | kubectl apply --server-side -f "$LAB_DIR/cluster/addons.yaml" -f -
  # A bare lab lacks what `bh prepare` makes.
  if [[ -z ${LAB_BARE:-} ]]; then
    kubectl apply --server-side -f "$LAB_CACHE/agent-sandbox.yaml"
    kubectl -n kube-system create configmap amazon-vpc-cni --from-literal=enable-network-policy-controller=true
  fi
  python -m standins.register
  await_daemon kubelet kubectl wait --for=condition=Ready --timeout=1s node/node
}

await_addons() {
  await_daemon registry curl -fsS -m 2 http://127.0.0.1:5000/v2/
  await_daemon docker docker version
  [[ -z ${LAB_BARE:-} ]] || return 0
  kubectl -n agent-sandbox-system wait --for=condition=Available --timeout=120s deployment/agent-sandbox-controller
  # The Deployment has no readiness probe; a held lease shows that it has reached the API.
  await 120 "the agent-sandbox controller to lead" controller_leads
}

controller_leads() {
  [[ -n $(kubectl -n agent-sandbox-system get leases -o 'jsonpath={.items[*].spec.holderIdentity}') ]]
}
