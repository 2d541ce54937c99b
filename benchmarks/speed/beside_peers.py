"""Each check beside its fastest peer, from the same pandas frame.

python -m benchmarks.speed.beside_peers PEERS_PYTHON [CHECK ...]
"""

import json
import subprocess
import sys
from functools import partial

from benchmarks.speed.measuring import best_seconds, print_header, print_row
from benchmarks.speed.tables import ROLES, peer_table
from sensorleak_dagster import Policy, audit

CHECKS = [
    "temporal_order",
    "entity_overlap",
    "window_overlap",
    "duplicate_rows",
    "spatial_proximity",
    "near_duplicates",
    "target_leakage",
]


def main(peers_python, *checks):
    print_header("Check", "Split", "Status", "Ours (s)", "Fastest peer", "Peer (s)", "Times as fast")
    for check in checks or CHECKS:
        for split in ["planted", "random", *["copied"] * (check == "duplicate_rows")]:
            run = partial(audit, peer_table(check, split), Policy(**ROLES), checks=check)
            status, ours = run()[check].status, best_seconds(run)
            output = subprocess.check_output([peers_python, "-m", "benchmarks.speed.peers", check, split], text=True)
            peer, theirs = min(json.loads(output.splitlines()[-1]).items(), key=lambda item: item[1])
            print_row(f"`{check}`", split, status, ours, peer, theirs, theirs / ours)


if __name__ == "__main__":
    main(*sys.argv[1:])
