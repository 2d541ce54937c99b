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

ROUNDS = 3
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
            command = [peers_python, "-m", "benchmarks.speed.peers", check, split]
            status, own_times, peer_times = run()[check].status, [], []
            # In turns, so that a slow spell of the machine falls on both.
            for _ in range(ROUNDS):
                own_times.append(best_seconds(run))
                peer_times += json.loads(subprocess.check_output(command).splitlines()[-1]).items()
            ours, (peer, theirs) = min(own_times), min(peer_times, key=lambda item: item[1])
            print_row(f"`{check}`", split, status, ours, peer, theirs, theirs / ours)


if __name__ == "__main__":
    main(*sys.argv[1:])
