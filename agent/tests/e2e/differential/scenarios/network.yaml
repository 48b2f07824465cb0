dns-cluster-first:
  main: {run: cat /etc/resolv.conf}

dns-default:
  pod: {dnsPolicy: Default}
  main: {run: cat /etc/resolv.conf}

dns-none:
  pod:
    dnsPolicy: None
    dnsConfig: {nameservers: [10.200.0.53], searches: [a.test, b.test], options: [{name: ndots, value: "2"}]}
  main: {run: cat /etc/resolv.conf}

# The kubelet writes merged options in any order.
dns-config-is-merged:
  pod:
    dnsConfig:
      nameservers: [10.200.0.53, 10.202.0.10]
      searches: [extra.test, cluster.local]
      options: [{name: ndots, value: "1"}, {name: edns0}]
  main: {run: "grep -v ^options /etc/resolv.conf; grep ^options /etc/resolv.conf | xargs -n 1 | sort"}

dns-too-many-servers:
  pod: {dnsConfig: {nameservers: [10.200.0.51, 10.200.0.52, 10.200.0.53]}}
  main: {run: cat /etc/resolv.conf}

dns-on-the-host-network:
  pod: {hostNetwork: true}
  main: {run: cat /etc/resolv.conf}

dns-cluster-first-with-host-net:
  pod: {hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet}
  main: {run: cat /etc/resolv.conf}

hosts-file:
  main: {run: hostname; cat /etc/hostname /etc/hosts; stat -c %a /etc/hosts}

hostname-and-subdomain:
  pod: {hostname: db-0, subdomain: db}
  main: {run: hostname; hostname -f; tail -n 1 /etc/hosts}

hostname-as-fqdn:
  pod: {hostname: db-0, subdomain: db, setHostnameAsFQDN: true}
  main: {run: hostname; echo $HOSTNAME}

long-name-is-cut-for-the-hostname:
  objects:
    - kind: Pod
      name: &long a-name-that-goes-on-and-on-for-more-than-sixty-three-letters-x-and-then-some
      spec: {containers: [{run: hostname}]}
  steps: [focus: *long, see: "phase: Succeeded"]

host-aliases:
  pod: {hostAliases: [{ip: 10.200.0.7, hostnames: [a.test, b.test]}, {ip: "fd00::7", hostnames: [c.test]}]}
  main: {run: cat /etc/hosts}

hosts-file-on-the-host-network:
  pod: {hostNetwork: true, hostAliases: [{ip: 10.200.0.7, hostnames: [a.test]}]}
  main: {run: cat /etc/hosts}

own-hosts-file-is-left-alone:
  setup: echo 10.200.0.7 mine >hosts
  pod: {volumes: [{name: hosts, hostPath: {path: $SCRATCH/hosts}}]}
  main: {run: cat /etc/hosts, volumeMounts: [{name: hosts, mountPath: /etc/hosts}]}

pods-and-containers-reach-each-other:
  main: {run: echo hello >/tmp/index.html; serve; idle}
  pod:
    containers:
      - {name: neighbour, run: "await 'nc 127.0.0.1 8080 -e true'; wget -qO- 127.0.0.1:8080"}
  steps:
    - see: "neighbour: exited"
    - do: kubectl get pod subject -o jsonpath={.status.podIP} >address
    - apply: {kind: Pod, name: client, spec: {containers: [{run: "wget -qO- $(cat /scratch/address):8080"}]}}
    - focus: client
    - see: "phase: Succeeded"

host-port:
  main:
    run: echo hello >/tmp/index.html; serve; idle
    ports: [{containerPort: 8080, hostPort: 18080}]
  steps:
    - see: "log main: up"
    - show: curl -sS --max-time 60 10.200.0.1:18080
    - delete: Pod/subject
    - until: "! iptables -t nat -S | grep 18080"

host-network:
  pod: {hostNetwork: true}
  main: {run: hostname; ip -o -4 address show node0 | xargs -n 4 | head -n 1 | cut -d' ' -f2-}

own-namespaces-by-default:
  setup: &note-the-namespaces for kind in net pid ipc uts; do readlink /proc/self/ns/$kind; done >namespaces
  main:
    run: &compare-the-namespaces |
      for kind in net pid ipc uts; do
        grep -qF "$(readlink /proc/self/ns/$kind)" /scratch/namespaces && echo "$kind: the node's" || echo "$kind: its own"
      done

host-pid:
  setup: *note-the-namespaces
  pod: {hostPID: true}
  main: {run: *compare-the-namespaces}

host-ipc:
  setup: *note-the-namespaces
  pod: {hostIPC: true}
  main: {run: *compare-the-namespaces}

shared-process-namespace:
  pod: {shareProcessNamespace: true, containers: [{name: other, run: /bin/httpd -p 8080; idle}]}
  main: {run: "await 'pidof httpd'; echo sees the other; grep -Ec '86400|pause-pod' /proc/1/cmdline"}
  steps: [see: ["main: exited", "log other: up"]]

containers-share-memory-but-not-processes:
  pod: {containers: [{name: other, run: /bin/httpd -p 8080; touch /dev/shm/flag; idle}]}
  main: {run: "await '[ -e /dev/shm/flag ]'; pidof httpd || echo sees no other"}
  steps: [see: ["main: exited", "log other: up"]]

dual-stack:
  objects: [{kind: RuntimeClass, name: $NAMESPACE, handler: dual-stack}]
  pod: {runtimeClassName: $NAMESPACE}
  main:
    run: echo $IPS; tail -n 2 /etc/hosts; idle
    env: [{name: IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}]
  steps: [see: "log main: up"]
