apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.200.0.1}
nodeRegistration: {name: lab-node, criSocket: "unix:///run/containerd/containerd.sock"}
bootstrapTokens: [{token: vmtest.0123456789abcdef}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$KUBERNETES_VERSION
networking: {serviceSubnet: 10.202.0.0/24}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
podPidsLimit: 200
systemReserved: {memory: 200Mi}
shutdownGracePeriod: 90s
shutdownGracePeriodCriticalPods: 20s
