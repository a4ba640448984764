# shellcheck shell=bash
# NetworkPolicy enforcement. kube-network-policies gives the verdicts, but its own nftables
# rules need NFT_QUEUE, which some kernels lack, so the lab feeds its queue from iptables.

# As in cluster/enforcer.yaml.
POLICY_QUEUE=98

# Sends the first packet of each flow to or from a pod to the enforcer. There is no
# --queue-bypass: with no enforcer listening, or a full queue, the packet is dropped.
# The mangle table is ours alone, and its FORWARD chain sees Service addresses already resolved.
queue_rules() {
  local type
  echo '*mangle'
  echo ':POLICY -'
  echo '-A INPUT -i cni0 -j POLICY'
  echo '-A FORWARD -i cni0 -j POLICY'
  echo '-A FORWARD ! -i cni0 -o cni0 -j POLICY'
  echo '-A POLICY -m conntrack --ctstate ESTABLISHED,RELATED -j RETURN'
  if [[ $1 == ipv6 ]]; then
    for type in neighbour-solicitation neighbour-advertisement; do
      echo "-A POLICY -p ipv6-icmp --icmpv6-type $type -j RETURN"
    done
  fi
  echo "-A POLICY -j NFQUEUE --queue-num $POLICY_QUEUE"
  echo COMMIT
}

enforcer_listens() { grep -qE "^ *$POLICY_QUEUE " /proc/net/netfilter/nfnetlink_queue; }

enforcement_on() {
  queue_rules ipv4 | iptables-restore --wait
  queue_rules ipv6 | ip6tables-restore --wait
  kubectl apply --server-side -f "$LAB_DIR/cluster/enforcer.yaml" >/dev/null
  await 120 "the NetworkPolicy enforcer" enforcer_listens
}

restart_enforcer() {
  kubectl -n kube-system delete pod -l app=enforcer --timeout=120s >/dev/null
  await 120 "the NetworkPolicy enforcer" enforcer_listens
}

# Lets every pod reach the node, as the VPC CNI does. That judges a packet by its first address, so a NodePort is
# open too. The API server and the registry stay closed, since on EKS they are not on the node.
open_node() {
  local open=(-m conntrack ! --ctorigdstport 6443 -m conntrack ! --ctorigdstport 5000 -j RETURN)
  iptables --wait -t mangle -I POLICY -m conntrack --ctorigdst 10.244.0.1 "${open[@]}"
  ip6tables --wait -t mangle -I POLICY -m conntrack --ctorigdst fd00:244::1 "${open[@]}"
}

enforcement_off() {
  printf '*mangle\nCOMMIT\n' | iptables-restore --wait
  printf '*mangle\nCOMMIT\n' | ip6tables-restore --wait
  # Where the kernel does have NFT_QUEUE, the enforcer keeps rules of its own.
  kubectl -n kube-system delete daemonset enforcer --cascade=foreground --ignore-not-found --timeout=120s >/dev/null
  nft delete table inet kube-network-policies 2>/dev/null || true
}

# expect_connections POD HOST,PORT,OUTCOME...
expect_connections() {
  kubectl -n kube-system exec -i "$1" -- python3 - "${@:2}" <<'END' || die "NetworkPolicy is not enforced as written"
import socket, sys
from concurrent.futures import ThreadPoolExecutor

def as_expected(case):
    host, port, expected = case.split(",")
    try:
        socket.create_connection((host, int(port)), 20 if expected == "connected" else 1.5).close()
        outcome = "connected"
    except TimeoutError:
        outcome = "dropped"
    except OSError as error:
        outcome = str(error)
    print(f"{host} port {port}: {outcome}, expected {expected}")
    return outcome == expected

sys.exit(not all(list(ThreadPoolExecutor().map(as_expected, sys.argv[1:]))))
END
}

# An enforcer can be Ready and enforce nothing, so try it. The open pod shows that the denied
# port answers, and the confined pod's allowed port shows that its network works.
check_enforcement() {
  local pods=$LAB_DIR/cluster/self-check.yaml
  kubectl apply --server-side -f "$pods"
  kubectl -n kube-system wait --for=condition=Ready --timeout=120s pod/self-check-open pod/self-check-confined
  expect_connections self-check-open {10.100.0.2,fd00:100::2},80,connected
  expect_connections self-check-confined {10.100.0.2,fd00:100::2},{53\,connected,80\,dropped}
  kubectl delete --wait=false -f "$pods"
}
