flags:
  - --v=2
  - --node-ip=192.0.2.7
  - --hostname-override=node1
  - --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf
  - --kubeconfig=/etc/kubernetes/kubelet.conf
  - --config=$FILE
  - --runtime-cgroups=/system.slice/containerd.service
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
nodeStatusUpdateFrequency: "10s"
failSwapOn: True
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: True}
  x509: {clientCAFile: /etc/kubernetes/ssl/ca.crt}
authorization: {mode: Webhook}
failCgroupV1: True
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: systemd
containerLogMaxFiles: 5
containerLogMaxSize: 10Mi
containerRuntimeEndpoint : unix:///var/run/containerd/containerd.sock
maxPods: 110
podPidsLimit: -1
address: "192.0.2.7"
readOnlyPort: 0
healthzPort: 10248
healthzBindAddress: "127.0.0.1"
kubeletCgroups: /system.slice/kubelet.service
clusterDomain: cluster.local
protectKernelDefaults: true
rotateCertificates: true
clusterDNS: [169.254.25.10]
kubeReserved: {cpu: "100m", memory: "256Mi", ephemeral-storage: "500Mi", pid: "1000"}
systemReserved: {cpu: "500m", memory: "512Mi", ephemeral-storage: "500Mi", pid: "1000"}
resolvConf: "/run/systemd/resolve/resolv.conf"
eventRecordQPS: 50
shutdownGracePeriod: 60s
shutdownGracePeriodCriticalPods: 20s
maxParallelImagePulls: 1
