"""polars-ingest.py nginx|nginx-json FILE: aggregate by route and status on one thread."""

import os
import sys

os.environ["POLARS_MAX_THREADS"] = "1"
import polars as pl

kind, path = sys.argv[1:]
names = [
    "ip",
    "ident",
    "usr",
    "day",
    "zone",
    "request",
    "status",
    "bytes",
    "referer",
    "agent",
    "request_time",
    "upstream",
]
numeric = {"status": pl.Int32, "bytes": pl.Int64, "request_time": pl.Float64}
if kind == "nginx":
    schema = {name: numeric.get(name, pl.String) for name in names}
    frame = pl.scan_csv(path, separator=" ", has_header=False, schema=schema)
    uri = pl.col("request").str.split(" ").list.get(1)
else:
    frame = pl.scan_ndjson(path, schema=dict(numeric, uri=pl.String))
    uri = pl.col("uri")
route = uri.str.split("?").list.first().str.replace_all("/[^/]*(?:-|[0-9][0-9])[^/]*", "/*")
totals = frame.group_by(route.alias("route"), "status").agg(
    pl.len(), pl.sum("bytes"), pl.sum("request_time").round(3)
)
for row in totals.collect(engine="streaming").iter_rows():
    print(*row)
