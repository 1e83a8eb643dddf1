"""duckdb-ingest.py nginx|nginx-json FILE: aggregate by route and status on one thread."""

import sys

import duckdb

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
numeric = {"status": "SMALLINT", "bytes": "BIGINT", "request_time": "DOUBLE"}
if kind == "nginx":
    columns = {name: numeric.get(name, "VARCHAR") for name in names}
    source = f"read_csv($1, delim=' ', quote='\"', escape='', header=false, auto_detect=false, columns={columns})"
    uri = "split_part(request, ' ', 2)"
else:
    source = f"read_ndjson($1, columns={dict(numeric, uri='VARCHAR')})"
    uri = "uri"
db = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
db.execute("SET enable_progress_bar = false")
query = f"""
    SELECT regexp_replace(split_part({uri}, '?', 1), '/[^/]*(?:-|[0-9][0-9])[^/]*', '/*', 'g'),
           status, count(*), sum(bytes), round(sum(request_time), 3)
    FROM {source} GROUP BY ALL"""
for row in db.execute(query, [path]).fetchall():
    print(*row)
