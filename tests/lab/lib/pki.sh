# shellcheck shell=bash
# The lab's certificate authority, and the certificates of one start.

# The CA outlives a lab because the base image embeds it.
ensure_ca() {
  local ca=$LAB_CACHE/ca
  [[ -f $ca/ca.crt ]] && openssl x509 -in "$ca/ca.crt" -noout -checkend $((90 * 86400)) >/dev/null && return
  mkdir -p "$ca"
  new_key "$ca/ca.key"
  openssl req -x509 -config /dev/null -key "$ca/ca.key" -out "$ca/ca.crt" -days 3650 -subj '/CN=bh lab CA' \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign,cRLSign \
    -addext subjectKeyIdentifier=hash
}

new_key() { openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1"; }

# issue NAME SUBJECT USAGE ALTERNATIVE_NAMES
issue() {
  local pki=$LAB_STATE/pki
  new_key "$pki/$1.key"
  openssl req -x509 -config /dev/null -CA "$pki/ca.crt" -CAkey "$pki/ca.key" -key "$pki/$1.key" \
    -out "$pki/$1.crt" -days 90 -subj "$2" \
    -addext basicConstraints=critical,CA:FALSE -addext keyUsage=critical,digitalSignature \
    -addext "extendedKeyUsage=$3" -addext "subjectAltName=$4" \
    -addext subjectKeyIdentifier=hash -addext authorityKeyIdentifier=keyid
}

issue_certificates() {
  mkdir -p "$LAB_STATE/pki"
  cp "$LAB_CACHE"/ca/ca.{crt,key} "$LAB_STATE/pki/"
  issue apiserver /CN=apiserver serverAuth \
    IP:10.244.0.1,IP:10.96.0.1,IP:127.0.0.1,DNS:node,DNS:kubernetes.default.svc
  issue cloud /CN=cloud serverAuth \
    IP:10.100.0.3,IP:127.0.0.1,DNS:aws.lab.test,DNS:orders.lab.test,DNS:registry.lab.test
  issue admin /O=system:masters/CN=admin clientAuth DNS:admin
  # RSA, as EKS signs its ServiceAccount tokens.
  openssl genpkey -quiet -algorithm RSA -out "$LAB_STATE/pki/sa.key"
}
