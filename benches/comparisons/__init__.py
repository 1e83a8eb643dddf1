"""The cases of benches/compare. Each module has `CASES`, a dict of names to `harness.Case`."""
