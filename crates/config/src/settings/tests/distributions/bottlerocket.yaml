flags: [
  --cloud-provider, external,
  --kubeconfig, /etc/kubernetes/kubelet/kubeconfig,
  --config, $FILE,
  --container-runtime-endpoint=unix:///run/containerd/containerd.sock,
  --containerd=/run/containerd/containerd.sock,
  --root-dir, /var/lib/kubelet,
  --cert-dir, /var/lib/kubelet/pki,
  --image-credential-provider-bin-dir, $FOLDER,
  --image-credential-provider-config, $FILE,
  --hostname-override, i-0123456789abcdef0,
  --node-ip, 192.0.2.7,
  --node-labels, "",
  --register-with-taints, "",
  -v, "2",
  --pod-infra-container-image, "localhost/kubernetes/pause:0.1.0",
  --runtime-cgroups=/runtime.slice/containerd.service,
]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 0.0.0.0
authentication:
  anonymous: {enabled: false}
  webhook: {cacheTTL: 2m0s, enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization:
  mode: Webhook
  webhook: {cacheAuthorizedTTL: 5m0s, cacheUnauthorizedTTL: 30s}
clusterDomain: cluster.local
clusterDNS: [10.100.0.10]
registryPullQPS: 20
registryBurst: 40
kubeReserved: {cpu: 80m, memory: 574Mi, ephemeral-storage: 1Gi}
kubeReservedCgroup: /runtime
cpuCFSQuota: true
cpuManagerPolicy: none
podPidsLimit: 1048576
providerID: aws:///eu-west-1a/i-0123456789abcdef0
resolvConf: /run/netdog/resolv.conf
hairpinMode: hairpin-veth
readOnlyPort: 0
cgroupDriver: systemd
cgroupRoot: /
runtimeRequestTimeout: 15m
protectKernelDefaults: true
serializeImagePulls: false
seccompDefault: false
serverTLSBootstrap: true
tlsCipherSuites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]
volumePluginDir: /var/lib/kubelet/plugins/volume/exec
maxPods: 29
staticPodPath: /etc/kubernetes/static-pods/
---
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
  - name: provider
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    defaultCacheDuration: 12h0m0s
    matchImages: ["*.dkr.ecr.*.amazonaws.com", public.ecr.aws]
