"""What an operator's own label finds on a CPU: by its definition alone, and with examples in the policy.

    python -m benchmarks.examples [REAL_POSTS.jsonl.gz]

Of the real posts, it reads 300 from the half that took no part in choosing the threshold.
"""

import sys
import tomllib
import zlib
from pathlib import Path

from models.heads.definitions import DefinitionMatcher
from models.heads.examples import MIN_EXAMPLES, ExampleMatcher
from models.policy import Examples, LabelPolicy
from streams.events import Evidence
from streams.sources.files import read_files

CASES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
COUNTS = (1, 3, MIN_EXAMPLES)


def main(real=None):
    rows = read_files(Path(real)) if real else []
    posts = [row.text for row in rows if zlib.crc32(row.fields["id"].encode()) % 2][:300]
    definitions = {name: LabelPolicy(case["definition"]) for name, case in CASES.items()}
    examples = {
        f"{name} {count}": Examples(case["examples"][:count], case["counterexamples"][:count])
        for name, case in CASES.items()
        for count in COUNTS
    }
    matchers = DefinitionMatcher(definitions), ExampleMatcher(examples)

    def found(texts):
        passages = ([Evidence(kind="text", text=text)] for text in texts)
        return [label for each in passages for matcher in matchers for label, _, _ in matcher.search(each)]

    in_real = found(posts)
    print(f"Flagged, of 10 breaches, 10 innocent posts and {len(posts)} real ones, by examples of each kind.")
    for name, case in CASES.items():
        flagged = found(case["breaches"]), found(case["innocent"]), in_real
        for label in (name, *(f"{name} {count}" for count in COUNTS)):
            print(f"{label:18}", *(f"{each.count(label):4}" for each in flagged))


if __name__ == "__main__":
    main(*sys.argv[1:])
