# Amazon Linux 2023. nodeadm writes JSON, and puts these flags in NODEADM_KUBELET_ARGS.
flags:
  - --cloud-provider=external
  - --config=$FILE
  - --hostname-override=ip-192-0-2-7.eu-west-1.compute.internal
  - --image-credential-provider-bin-dir=$FOLDER
  - --image-credential-provider-config=$FILE
  - --kubeconfig=/var/lib/kubelet/kubeconfig
  - --node-ip=192.0.2.7
  - --runtime-cgroups=/runtime.slice/containerd.service
  - --node-labels=eks.amazonaws.com/capacityType=ON_DEMAND,eks.amazonaws.com/nodegroup=main
---
{
  "kind": "KubeletConfiguration",
  "apiVersion": "kubelet.config.k8s.io/v1beta1",
  "address": "0.0.0.0",
  "authentication": {
    "x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"},
    "webhook": {"enabled": true, "cacheTTL": "2m0s"},
    "anonymous": {"enabled": false}
  },
  "authorization": {"mode": "Webhook", "webhook": {"cacheAuthorizedTTL": "5m0s", "cacheUnauthorizedTTL": "30s"}},
  "cgroupDriver": "systemd",
  "cgroupRoot": "/",
  "clusterDNS": ["10.100.0.10"],
  "clusterDomain": "cluster.local",
  "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
  "evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"},
  "featureGates": {"DynamicResourceAllocation": true, "MutableCSINodeAllocatableCount": true, "RotateKubeletServerCertificate": true},
  "hairpinMode": "hairpin-veth",
  "kubeReserved": {"cpu": "80m", "ephemeral-storage": "1Gi", "memory": "893Mi"},
  "kubeReservedCgroup": "/runtime",
  "logging": {"verbosity": 2},
  "maxPods": 58,
  "protectKernelDefaults": true,
  "providerID": "aws:///eu-west-1a/i-0123456789abcdef0",
  "readOnlyPort": 0,
  "serializeImagePulls": false,
  "serverTLSBootstrap": true,
  "shutdownGracePeriod": "2m30s",
  "shutdownGracePeriodCriticalPods": "30s",
  "systemReservedCgroup": "/system",
  "tlsCipherSuites": ["TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", "TLS_RSA_WITH_AES_128_GCM_SHA256"]
}
---
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
  - name: provider
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    defaultCacheDuration: 12h0m0s
    matchImages: ["*.dkr.ecr.*.amazonaws.com", public.ecr.aws]
