# shellcheck shell=bash
# The node routes between two bridges: cni0 for pods and wan0 for the hosts beyond the cluster.

# add_bridge NAME MAC IPV4 IPV6
add_bridge() {
  # Without an address of its own, a bridge changes its MAC as ports come and go.
  ip link add "$1" address "$2" type bridge mcast_snooping 0
  ip address add "$3" dev "$1"
  ip address add "$4" dev "$1" nodad
  ip link set "$1" up
}

# add_host NAME NUMBER
add_host() {
  ip netns add "$1"
  ip link add "$1" type veth peer name eth0 netns "$1"
  ip link set "$1" master wan0 up
  ip -netns "$1" -batch - <<END
link set lo up
link set eth0 up
address add 10.100.0.$2/24 dev eth0
address add fd00:100::$2/64 dev eth0 nodad
route add 10.244.0.0/24 via 10.100.0.1
route add fd00:244::/64 via fd00:100::1
END
}

create_network() {
  sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0 \
    net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=1
  ip link set lo up
  add_bridge cni0 02:00:0a:f4:00:01 10.244.0.1/24 fd00:244::1/64
  add_bridge wan0 02:00:0a:64:00:01 10.100.0.1/24 fd00:100::1/64
  # The node has no default route, and a Service address needs one before kube-proxy rewrites it.
  ip route add 10.96.0.0/24 dev cni0
  add_host outside 2
  add_host cloud 3
}

start_outside() {
  local site=$LAB_STATE/data/www
  mkdir -p "$site"
  echo 'Hello from outside the cluster.' >"$site/index.html"
  ln -s "$LAB_CACHE/npm" "$site/npm"
  daemon outside-http ip netns exec outside busybox httpd -f -v -p 80 -h "$site"
  daemon outside-dns ip netns exec outside dnsmasq --keep-in-foreground --conf-file="$LAB_DIR/cluster/dnsmasq.conf"
  await_daemon outside-http curl -fsS -m 2 http://10.100.0.2/
  await_daemon outside-dns busybox nslookup -type=a outside.lab.test 10.100.0.2
}

start_standins() { daemon standins ip netns exec cloud "$LAB_CACHE/venv/bin/python" -m standins; }
