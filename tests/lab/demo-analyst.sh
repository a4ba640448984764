#!/bin/bash
# The procurement analyst of docs/analyst.md, from nothing to nothing. Runs inside the lab.
set -euo pipefail
# shellcheck source=tests/lab/lib/common.sh
. "$(dirname "$(readlink -f "$0")")/lib/common.sh"
# shellcheck source=tests/lab/lib/demo.sh
. "$LAB_DIR/lib/demo.sh"
require_inside

# scripted_answer SUPPLIER ANALYSIS: prints a prompt that makes the lab's model give this answer.
scripted_answer() {
  printf 'SCRIPT {"say": "{\\"recommended_supplier\\": \\"%s\\", \\"analysis_markdown\\": \\"%s\\"}"}\n' "$1" "$2"
}

# The demo edits bh.toml, so it works on a copy.
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -r "$LAB_REPO/docs/examples/analyst/." "$folder"
cd "$folder"

key=$(openssl rand -hex 16)
SUPPLIER_API_KEY=$key ip netns exec cloud python supplier/server.py \
  --port 0 --tls "$LAB_STATE"/pki/cloud.{crt,key} >supplier.log 2>supplier.err &
server=$!
trap 'kill "$server"; rm -rf "$folder"' EXIT
await 30 "the supplier" grep -q '^listening' supplier.err
supplier=https://orders.lab.test:$(sed -n 's/^listening on port //p' supplier.err)
sed -i "s|http://supplier.analyst-supplier.svc:8080|$supplier|" bh.toml

northstar="Northstar meets every requirement (proposals/rfp-001/northstar.json)."
harbor="Harbor is cheaper, but 15 days late (proposals/rfp-001/harbor.json)."
cedar="Cedar is faster, but 5,000 dollars over budget (proposals/rfp-001/cedar.json)."
scripted_answer northstar "$northstar $harbor $cedar" >good.md
scripted_answer harbor "$northstar $harbor $cedar" >wrong-choice.md
scripted_answer northstar "$northstar $harbor" >missing-citation.md

step bh prepare --yes --manifest "$LAB_CACHE/agent-sandbox.yaml"
HTTP_CREDENTIAL_SUPPLIER="X-Api-Key: $key" step bh setup

heading "A good answer passes both gates. The lab's model is scripted: it says what the prompt tells it to."
step python controller.py "$supplier" --prompt good.md

heading "Each gate refuses a bad answer."
refused_step python controller.py "$supplier" --prompt wrong-choice.md
refused_step python controller.py "$supplier" --prompt missing-citation.md

heading "The policy lets two more drafts through, and refuses the fourth."
step python controller.py "$supplier" --prompt good.md
step python controller.py "$supplier" --prompt good.md
refused_step python controller.py "$supplier" --prompt good.md

heading "The supplier got six lookups and three drafts. The refused draft is only in the audit log."
step cut -d , -f 1-3 supplier.log
step bh audit --denied

step bh sessions delete rfp-001
step bh cleanup --yes
step python -m standins.leftovers ${NAMESPACE:+"$NAMESPACE"}
