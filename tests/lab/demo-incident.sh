#!/bin/bash
# The incident of docs/incident.md, from nothing to nothing. Runs inside the lab.
set -euo pipefail
# shellcheck source=tests/lab/lib/common.sh
. "$(dirname "$(readlink -f "$0")")/lib/common.sh"
# shellcheck source=tests/lab/lib/demo.sh
. "$LAB_DIR/lib/demo.sh"
require_inside

# The demo edits the example, so it works on a copy.
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -r "$LAB_REPO/docs/examples/incident/." "$folder"
cd "$folder"

token=$(openssl rand -hex 16)
DEPLOY_TOKEN=$token ip netns exec cloud python server.py \
  --port 0 "$LAB_STATE"/pki/cloud.{crt,key} >requests.log 2>server.err &
server=$!
trap 'kill "$server"; rm -rf "$folder"' EXIT
await 30 "the deployment service" grep -q '^listening' server.err
service=https://orders.lab.test:$(sed -n 's/^listening on port //p' server.err)
sed -i "s|https://deploy.example.com|$service private|; s|\*/5 \*|* *|" bh.toml

# request METHOD PATH [VERSION]: prints one step of a script for the lab's model.
request() {
  jq -nc --arg method "$1" --arg url "$service$2" --arg version "${3:-}" '{tool: "http_request", input: {$method, $url}}
    | if $version != "" then .input.body = ({$version} | tojson) else . end'
}
status=$(request GET /status)
deploy=$(request POST /deployments v2.0.0)
rollback=$(request POST /rollbacks v1.9.3)
echo "SCRIPT [$status, $deploy, $deploy, $status, {\"say\": \"v2.0.0 is not deployed.\"}]" >>watch.md
echo "SCRIPT [$status, $rollback, {\"say\": \"I have rolled back to v1.9.3.\"}]" >>alert.md

# The lab's S3 server knows one key, which here serves the team and the runs alike.
export AWS_SHARED_CREDENTIALS_FILE=$folder/credentials STORE=s3://lab/incident-$RANDOM$RANDOM STORE_PROFILE=team
export RUNS_ACCESS_KEY_ID=AKIALABOPERATOR00000 RUNS_SECRET_ACCESS_KEY=dummy XDG_STATE_HOME=$folder/laptop
printf '[team]\naws_access_key_id=%s\naws_secret_access_key=%s\n' "$RUNS_ACCESS_KEY_ID" "$RUNS_SECRET_ACCESS_KEY" >credentials
namespace=${NAMESPACE:-brain-and-hands}

# It has the settings that name the install and the store, and no file of the first machine's.
second_machine() (mkdir -p "$folder/second" && cd "$folder/second" && XDG_STATE_HOME=$PWD "$@")

# watch_run NUMBER: prints the id of that run of the schedule, and fails until there is one.
watch_run() {
  bh runs list --output json 2>/dev/null |
    jq -er --argjson number "$1" '[.runs[] | select(.schedule == "checkout-watch")] | reverse | .[$number - 1].id'
}

no_run_is_under_way() { bh runs list --output json 2>/dev/null | jq -e 'all(.runs[]; .outcome != null)'; }

# hold_schedule true|false: on a slow machine the next minute could come before the demo is ready for it.
hold_schedule() {
  kubectl -n "$namespace" patch cronjob schedule-checkout-watch -p "{\"spec\": {\"suspend\": $1}}" >/dev/null
}

waiting_call() { bh approvals list --output json 2>/dev/null | jq -er '.[0].id'; }

step bh prepare --yes --manifest "$LAB_CACHE/agent-sandbox.yaml"
HTTP_CREDENTIAL_DEPLOY="Authorization: Bearer $token" step bh setup

heading "The schedule fires by itself, here every minute. The lab's model is scripted, and tries twice to deploy."
await 120 "the first run" watch_run 1
hold_schedule true
step bh runs logs --follow "$(watch_run 1)"

heading "The brain is replaced, and its memory of those two failures goes with it."
step kubectl -n "$namespace" delete pod -l app=brain
hold_schedule false

heading "In the next run the third attempt fails. The cooldown stops the fourth, and the status can still be read."
await 120 "the second run" watch_run 2
hold_schedule true
step bh runs logs --follow "$(watch_run 2)"
sed -i '/^cron = /a suspend = true' bh.toml
step bh setup
await 300 "the schedule's last run" no_run_is_under_way

heading "An alert starts the other schedule. Its rollback waits until a second machine allows it."
printf '\n$ bh runs start checkout-alert --input alert.json\n'
alert=$(bh runs start checkout-alert --input alert.json)
await 120 "a call that waits" waiting_call
! grep -q /rollbacks requests.log || die "the rollback did not wait"
second_machine step bh approvals list
second_machine step bh approvals allow "$(waiting_call)"
second_machine step bh runs wait "$alert"

heading "The brain is replaced again. The record and the audit are in the store, and whole."
step kubectl -n "$namespace" delete pod -l app=brain
second_machine step bh runs list
second_machine step bh audit --stored --tool http_request
second_machine step bh audit --stored --check

heading "The service has got three deployments and one rollback."
step grep POST requests.log

step bh cleanup --yes
step python -m standins.leftovers ${NAMESPACE:+"$NAMESPACE"}
