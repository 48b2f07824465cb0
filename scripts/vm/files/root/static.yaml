apiVersion: v1
kind: Pod
metadata: {name: static}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers:
    - {name: main, image: "lab.test/busybox:1", command: [sleep, "1000001"]}
