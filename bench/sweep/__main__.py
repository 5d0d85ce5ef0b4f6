"""`python -m bench.sweep [PATTERN]` times the subjects that match, and prints the worst first."""

import re
import sys

from tqdm import tqdm

from bench.processes import library_processes
from bench.sweep import summary
from bench.sweep.race import Race
from bench.sweep.subjects import SUBJECTS

if __name__ == "__main__":
    with library_processes() as pools:
        race = Race(pools)
        for name in tqdm([name for name in SUBJECTS if re.search("|".join(sys.argv[1:]), name)]):
            race.prepare(name)
            summary.keep(name, race.run(name))
    results = summary.results()
    summary.write_page(results)
    print(*results, sep="")
