apiVersion: v1
kind: Pod
metadata: {name: plain}
spec:
  containers:
    - {name: main, image: none, command: [sleep, "1000002"]}
