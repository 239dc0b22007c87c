"""Check the 13 identities and print each one's largest error. Exits with an error if one breaks."""

import sys

from polyaglm.study.identities import verify
from polyaglm.study.stage import arguments, write_result

given, result = arguments(), verify()
print(f"{'#':>2}  largest error  holds  identity")
for row in result["identities"]:
    print(f"{row['number']:>2}  {row['error']:13.1e}  {'yes' if row['holds'] else 'NO':5}  {row['statement']}")
if broken := [row["number"] for row in result["identities"] if not row["holds"]]:
    sys.exit(f"Identities {broken} miss the tolerance of {result['tolerance']}.")
for output in given.outputs:
    write_result(output, result, given.settings)
