apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/bh-lab/containerd.sock
authentication:
  anonymous: { enabled: false }
  webhook: { enabled: false }
  x509: { clientCAFile: "@STATE@/pki/ca.crt" }
authorization: { mode: AlwaysAllow }
clusterDNS: [10.100.0.2]
clusterDomain: cluster.local
maxPods: 200
volumePluginDir: /var/lib/kubelet/volume-plugins

# This gate makes the kubelet carry on where root lacks some rights, such as reading /dev/kmsg.
featureGates: { KubeletInUserNamespace: true }
oomScoreAdj: 0
failSwapOn: false
cgroupDriver: cgroupfs
# Pods ask for tiny shares so that many fit; a limit of that size would freeze them.
cpuCFSQuota: false

# The disk is the host's, and how full it is says nothing about the lab.
evictionHard: { nodefs.available: "0%", imagefs.available: "0%" }
imageGCHighThresholdPercent: 100

kubeAPIQPS: 500
kubeAPIBurst: 1000
registryPullQPS: 0
serializeImagePulls: false
