"""The writer: submits the draft on its stdin to the supplier's API, and prints the receipt."""

import json
import os
import sys

from supplier_client import call_supplier


def main() -> None:
    draft = json.load(sys.stdin)
    receipt = call_supplier("POST", f"/cases/{os.environ['CASE_ID']}/recommendations", draft)
    print(json.dumps(receipt))


if __name__ == "__main__":
    main()
