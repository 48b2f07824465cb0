# A pod of a $kind, called $name. Its $id, KIND-NUMBER, tells it from earlier pods of that name.

# Pods of one name have the same claim, so a replacement takes the volume over while the old pod lets go of it.
def claim: {persistentVolumeClaim: {claimName: $name}};
def data: {
  steady: claim,
  stateful: claim,
  sharing: {persistentVolumeClaim: {claimName: "shared"}},
  inline: {csi: {$driver}}
}[$kind] // empty | . + {name: "data"};
def data_mount: data | {name, mountPath: "/data"} + if $kind == "sharing" then {subPath: $id} else {} end;

def container($name; $ending):
  {
    $name,
    image: "127.0.0.1:5000/busybox:1",
    command: (["sh", "/script/container.sh", $id, $name] + ($ending | map(tostring))),
    volumeMounts: [{name: "script", mountPath: "/script"}, {name: "record", mountPath: "/record"}, data_mount]
  };

# It always passes, on the lab's etcd, and costs next to nothing.
def probe: {tcpSocket: {host: "10.200.0.1", port: 2379}, initialDelaySeconds: 1, periodSeconds: 2, timeoutSeconds: 30};
def app: container("app"; []) + {readinessProbe: probe};
def sidecar: container("side"; []) + {restartPolicy: "Always", startupProbe: probe};
def init: container("init"; [0, 0]);

{
  steady: {
    initContainers: [init, sidecar],
    containers: [app + {livenessProbe: {exec: {command: ["true"]}, periodSeconds: 5, timeoutSeconds: 60}}]
  },
  half: {restartPolicy: "Never", containers: [container("job"; [0, 0]), app]},
  crasher: {containers: [container("crash"; [1, 1])]},
  web: {containers: [app]},
  stateful: {containers: [app]},
  sharing: {containers: [app]},
  inline: {containers: [app]},
  layered: {initContainers: [init, sidecar], containers: [app]},
  job: {restartPolicy: "Never", initContainers: [init], containers: [container("job"; [1, 0])]},
  retried: {restartPolicy: "OnFailure", initContainers: [sidecar], containers: [container("job"; [2, 0])]},
  once: {restartPolicy: "Never", containers: [container("job"; [1, 0])]},
  failing: {restartPolicy: "Never", containers: [container("job"; [0, 3])]}
}[$kind] as $spec
| {
  apiVersion: "v1",
  kind: "Pod",
  metadata: {$name, labels: {$id, $kind}},
  spec: ($spec + {
    nodeName: "lab-node",
    terminationGracePeriodSeconds: 20,
    tolerations: [{operator: "Exists"}],
    volumes: [{name: "script", configMap: {name: "script"}}, {name: "record", hostPath: {path: $record}}, data]
  })
}
