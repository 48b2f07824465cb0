flags:
  - --root-dir=/var/lib/k0s/kubelet
  - --config=$FILE
  - --kubeconfig=/var/lib/k0s/kubelet.conf
  - --v=1
  - --cert-dir=/var/lib/k0s/kubelet/pki
  - --node-labels=node.k0sproject.io/role=control-plane
  - --runtime-cgroups=/system.slice/containerd.service
  - --containerd=/run/k0s/containerd.sock
  - --hostname-override=worker-1
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {}, webhook: {cacheTTL: 0s}, x509: {clientCAFile: /run/k0s/kubelet/ca.crt}}
authorization: {webhook: {cacheAuthorizedTTL: 0s, cacheUnauthorizedTTL: 0s}}
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/k0s/containerd.sock
eventRecordQPS: 0
failSwapOn: false
kubeReservedCgroup: system.slice
kubeletCgroups: /system.slice/containerd.service
rotateCertificates: true
serverTLSBootstrap: true
staticPodURL: http://127.0.0.1:40507/manifests
tlsCipherSuites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256]
tlsMinVersion: VersionTLS12
volumePluginDir: /usr/libexec/k0s/kubelet-plugins/volume/exec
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
