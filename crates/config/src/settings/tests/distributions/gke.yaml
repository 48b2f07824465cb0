flags:
  - --v=2
  - --cloud-provider=external
  - --experimental-mounter-path=/home/kubernetes/containerized_mounter/mounter
  - --cert-dir=/var/lib/kubelet/pki/
  - --kubeconfig=/var/lib/kubelet/kubeconfig
  - --image-credential-provider-config=$FILE
  - --image-credential-provider-bin-dir=$FOLDER
  - --max-pods=110
  - --node-labels=cloud.google.com/gke-nodepool=default-pool,cloud.google.com/gke-stack-type=IPV4
  - --volume-plugin-dir=/home/kubernetes/flexvolume
  - --node-status-max-images=25
  - --container-runtime-endpoint=unix:///run/containerd/containerd.sock
  - --runtime-cgroups=/system.slice/containerd.service
  - --registry-qps=10
  - --registry-burst=20
  - --config
  - $FILE
  - --pod-sysctls=net.core.somaxconn=1024,net.ipv4.tcp_rmem=4096 87380 6291456,net.netfilter.nf_conntrack_tcp_be_liberal=1
  - --cgroup-driver=systemd
  - --version=v1.34.0-gke.1662000
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: /etc/srv/kubernetes/pki/ca-certificates.crt}
authorization: {mode: Webhook}
cgroupRoot: /
clusterDNS: [10.144.0.10]
clusterDomain: cluster.local
enableDebuggingHandlers: true
eventBurst: 100
eventRecordQPS: 50
evictionHard: {memory.available: 100Mi, nodefs.available: 10%, nodefs.inodesFree: 5%, pid.available: 10%}
featureGates: {ExecProbeTimeout: false, RotateKubeletServerCertificate: true}
kernelMemcgNotification: true
kubeAPIBurst: 100
kubeAPIQPS: 50
kubeReserved: {cpu: 1060m, ephemeral-storage: 41Gi, memory: 1019Mi}
serverTLSBootstrap: true
staticPodPath: /etc/kubernetes/manifests
---
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
  - name: provider
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    args: [get-credentials]
    defaultCacheDuration: 1m
    matchImages: [gcr.io, "*.gcr.io", "*.pkg.dev"]
