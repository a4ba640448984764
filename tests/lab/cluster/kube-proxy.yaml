apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: { kubeconfig: "@STATE@/etc/kubeconfig.yaml" }
mode: iptables
bindAddress: 10.244.0.1
clusterCIDR: 10.244.0.0/24
oomScoreAdj: 0
iptables: { localhostNodePorts: false }
# Zero leaves the kernel's connection tracking as it is.
conntrack:
  maxPerCore: 0
  min: 0
  tcpEstablishedTimeout: 0s
  tcpCloseWaitTimeout: 0s
