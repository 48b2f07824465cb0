# A node of the control plane.
flags:
  - --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubeconfig
  - --cert-dir=/var/lib/kubelet/pki
  - --config=$FILE
  - --hostname-override=talos-1
  - --kubeconfig=/etc/kubernetes/kubeconfig-kubelet
  - --node-ip=192.0.2.7
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 0.0.0.0
authentication:
  anonymous: {enabled: false}
  webhook: {cacheTTL: 0s, enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization:
  mode: Webhook
  webhook: {cacheAuthorizedTTL: 0s, cacheUnauthorizedTTL: 0s}
cgroupRoot: /
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
failSwapOn: false
featureGates: {LocalStorageCapacityIsolationFSQuotaMonitoring: true}
kubeletCgroups: /podruntime/kubelet
logging: {flushFrequency: 0, format: json, options: {json: {infoBufferSize: "0"}}, verbosity: 0}
oomScoreAdj: -450
port: 10250
protectKernelDefaults: true
registerWithTaints: [{effect: NoSchedule, key: node-role.kubernetes.io/control-plane}]
resolvConf: /system/resolved/resolv.conf
rotateCertificates: true
seccompDefault: true
serializeImagePulls: false
shutdownGracePeriod: 30s
shutdownGracePeriodCriticalPods: 10s
staticPodURL: http://127.0.0.1:43117
streamingConnectionIdleTimeout: 5m0s
systemCgroups: /system
systemReserved: {cpu: 50m, ephemeral-storage: 256Mi, memory: 512Mi, pid: "100"}
tlsMinVersion: VersionTLS13
cpuManagerReconcilePeriod: 0s
crashLoopBackOff: {}
evictionPressureTransitionPeriod: 0s
fileCheckFrequency: 0s
httpCheckFrequency: 0s
imageMaximumGCAge: 0s
imageMinimumGCAge: 0s
memorySwap: {}
nodeStatusReportFrequency: 0s
nodeStatusUpdateFrequency: 0s
runtimeRequestTimeout: 0s
syncFrequency: 0s
volumeStatsAggPeriod: 0s
