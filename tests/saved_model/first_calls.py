"""The first sample of each op record that can be traced."""

import oracle
import probes

CALLS = {
    f"{path.stem.removeprefix('cases_')}-{position}-{record.name}": probes.calls(record, "samples")[0]
    for path in sorted((oracle.TESTS / "ops").glob("cases_*.py"))
    for position, record in enumerate(probes.load_records(path))
    if record.samples and "compiled" not in record.skip
}
