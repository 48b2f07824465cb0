pulled-once-if-not-present:
  images: {app: {}}
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1"}
  steps:
    - see: "phase: Succeeded"
    - field: /status/containerStatuses/0/imageID
    - apply: {kind: Pod, name: second, spec: {containers: [{image: "127.0.0.1:5000/$NAMESPACE/app:1"}]}}
    - focus: second
    - see: "phase: Succeeded"

always-pulls-a-moved-tag:
  images: {app: {Env: [PATH=/bin, VERSION=1]}}
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1", run: echo $VERSION}
  steps:
    - wait: "phase: Succeeded"
    - do: "lab image $NAMESPACE/app:1 '{\"Env\": [\"PATH=/bin\", \"VERSION=2\"]}'"
    - apply:
        kind: Pod
        name: second
        spec: {containers: [{image: "127.0.0.1:5000/$NAMESPACE/app:1", imagePullPolicy: Always, run: echo $VERSION}]}
    - focus: second
    - see: "phase: Succeeded"

no-tag-means-latest:
  setup: lab image $NAMESPACE/app:latest
  main: {image: "127.0.0.1:5000/$NAMESPACE/app"}

never-with-the-image-present:
  main: {imagePullPolicy: Never}

never-with-the-image-absent:
  images: {app: {}}
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1", imagePullPolicy: Never}
  steps: [see: "main: waiting ErrImageNeverPull"]

invalid-name:
  main: {image: "127.0.0.1:5000/UPPER:1"}
  pod: {containers: [{name: garbled, image: "127.0.0.1:5000/a::b"}]}
  steps: [see: "main: waiting InvalidImageName"]

not-found-until-it-is-pushed:
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1"}
  steps:
    - see: "main: waiting ImagePullBackOff"
    - do: lab image $NAMESPACE/app:1
    - see: "phase: Succeeded"

wrong-name-is-corrected:
  main: {image: "127.0.0.1:5000/$NAMESPACE/typo:1"}
  steps:
    - wait: "main: waiting ImagePullBackOff"
    - patch: {spec: {containers: [{name: main, image: "127.0.0.1:5000/busybox:1"}]}}
    - see: "phase: Succeeded"

pods-pull-the-same-image-at-once:
  images: {app: {}}
  objects: [{kind: Pod, name: twin, spec: {containers: [{image: "127.0.0.1:5000/$NAMESPACE/app:1"}]}}]
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1"}
  # The slower pod may find the image present.
  ignore: [event Pulling]
  steps: [see: "phase: Succeeded", focus: twin, see: "phase: Succeeded"]

private-without-a-secret:
  images: {app: {}}
  main: {image: "127.0.0.1:5001/$NAMESPACE/app:1"}
  steps: [see: "main: waiting ImagePullBackOff"]

pull-secrets-are-tried-in-turn:
  images: {app: {}}
  objects:
    - kind: Secret
      name: wrong
      type: kubernetes.io/dockerconfigjson
      stringData: {.dockerconfigjson: '{"auths": {"127.0.0.1:5001": {"username": "lab", "password": "wrong"}}}'}
    - kind: Secret
      name: right
      type: kubernetes.io/dockerconfigjson
      stringData: {.dockerconfigjson: '{"auths": {"127.0.0.1:5001": {"username": "lab", "password": "lab-password"}}}'}
  pod: {imagePullSecrets: [{name: wrong}, {name: right}]}
  main: {image: "127.0.0.1:5001/$NAMESPACE/app:1"}

pull-secret-in-the-old-format:
  images: {app: {}}
  objects:
    - kind: Secret
      name: login
      type: kubernetes.io/dockercfg
      stringData: {.dockercfg: '{"http://127.0.0.1:5001/v1/": {"auth": "bGFiOmxhYi1wYXNzd29yZA=="}}'}
  pod: {imagePullSecrets: [{name: login}]}
  main: {image: "127.0.0.1:5001/$NAMESPACE/app:1"}

missing-pull-secret-is-a-warning:
  images: {app: {}}
  pod: {imagePullSecrets: [{name: absent}]}
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1"}

# The kubelet reads the file once in five minutes, hence the restart.
docker-config-of-the-node:
  alone: true
  images: {app: {}}
  setup: |
    echo '{"auths": {"127.0.0.1:5001/$NAMESPACE": {"auth": "bGFiOmxhYi1wYXNzd29yZA=="}}}' >/var/lib/kubelet/config.json
    lab stop node; lab again node
  main: {image: "127.0.0.1:5001/$NAMESPACE/app:1"}
  finally: rm /var/lib/kubelet/config.json
