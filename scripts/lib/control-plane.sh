# shellcheck shell=bash
# etcd, the API server, the scheduler and the controller manager, with their certificates.

# certificate NAME SUBJECT [OPTION...]
certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "$2" \
    -keyout "$LAB/pki/$1.key" -out "$LAB/pki/$1.crt" "${@:3}" 2>>"$LAB/log/openssl.log" ||
    die "cannot make a certificate (OpenSSL 3 is needed); see $LAB/log/openssl.log"
}

signed_certificate() {
  certificate "$1" "$2" -CA "$LAB/pki/ca.crt" -CAkey "$LAB/pki/ca.key" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    -addext "subjectAltName=DNS:localhost,DNS:$NODE_NAME,IP:127.0.0.1,IP:$NODE_IP,IP:$API_SERVICE_IP"
}

# user NAME SUBJECT
user() {
  signed_certificate "$1" "$2"
  cat >"$LAB/$1.kubeconfig" <<YAML
apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:6443", certificate-authority: "$LAB/pki/ca.crt"}}]
users: [{name: $1, user: {client-certificate: "$LAB/pki/$1.crt", client-key: "$LAB/pki/$1.key"}}]
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
YAML
}

# await_api NAME PATH: wait until the API serves PATH. curl is much cheaper to poll than kubectl.
await_api() {
  await "$1" curl -sf --max-time 10 --cacert "$LAB/pki/ca.crt" --cert "$LAB/pki/admin.crt" --key "$LAB/pki/admin.key" \
    "https://127.0.0.1:6443$2"
}

start_control_plane() {
  local pki=$LAB/pki
  certificate ca /CN=lab-ca
  openssl genrsa -out "$pki/sa.key" 2048 2>>"$LAB/log/openssl.log"
  signed_certificate apiserver /CN=kube-apiserver
  user admin /O=system:masters/CN=admin
  user node "/O=system:nodes/CN=system:node:$NODE_NAME"
  # On the node's address, etcd doubles as a gRPC health server for probes.
  start etcd etcd --data-dir /run/etcd --listen-client-urls "http://127.0.0.1:2379,http://$NODE_IP:2379" \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_IP" \
    --service-cluster-ip-range "$SERVICE_CIDR" --authorization-mode Node,RBAC --allow-privileged \
    --enable-admission-plugins NodeRestriction --enable-bootstrap-token-auth --client-ca-file "$pki/ca.crt" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$pki/sa.key" --service-account-signing-key-file "$pki/sa.key" \
    --feature-gates "$FEATURE_GATES" --runtime-config "$RUNTIME_CONFIG"
  await_api apiserver /readyz
  start scheduler kube-scheduler --kubeconfig "$LAB/admin.kubeconfig" --leader-elect=false --secure-port 0
  start controller-manager kube-controller-manager --kubeconfig "$LAB/admin.kubeconfig" --leader-elect=false \
    --secure-port 0 --root-ca-file "$pki/ca.crt" --service-account-private-key-file "$pki/sa.key" \
    --cluster-signing-cert-file "$pki/ca.crt" --cluster-signing-key-file "$pki/ca.key" \
    --allocate-node-cidrs --cluster-cidr "$POD_CIDR" --node-cidr-mask-size 22 \
    --flex-volume-plugin-dir "$LAB/flex" --kube-api-qps 200 --kube-api-burst 400
  await_api controller-manager /api/v1/namespaces/default/serviceaccounts/default
}
