# shellcheck shell=bash
# SeaweedFS on the cloud host, as the S3 server of a team's store.

start_store() {
  local folder=$LAB_STATE/seaweedfs
  rm -rf "$folder"
  mkdir -p "$folder"
  # The lab's AWS key may use the one bucket. For an administrator, the server would make any bucket that is written to.
  jq -n '{identities: [
    {name: "admin", credentials: [{accessKey: "admin", secretKey: "dummy"}], actions: ["Admin"]},
    {name: "operator", credentials: [{accessKey: env.AWS_ACCESS_KEY_ID, secretKey: env.AWS_SECRET_ACCESS_KEY}],
      actions: ["List:lab", "Read:lab", "Write:lab"]}
  ]}' >"$folder/identities.json"
  daemon store ip netns exec cloud env -u AWS_ACCESS_KEY_ID -u AWS_SECRET_ACCESS_KEY \
    "$LAB_CACHE/conda/bin/weed" server \
    -dir="$folder" -ip=127.0.0.1 -master.volumeSizeLimitMB=256 -volume.max=64 -master.telemetry=false \
    -s3 -s3.config="$folder/identities.json" -s3.ip.bind=10.100.0.3 -s3.port=8333 -s3.port.iceberg=0
}

make_bucket() {
  await_daemon store curl -fsS -m 5 -X PUT --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user admin:dummy \
    -H "x-amz-content-sha256: UNSIGNED-PAYLOAD" "$AWS_ENDPOINT_URL_S3/lab"
}
