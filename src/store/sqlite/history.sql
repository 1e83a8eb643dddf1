-- Times are in microseconds since the Unix epoch.
CREATE TABLE series (
    id INTEGER PRIMARY KEY,
    "group" TEXT NOT NULL,
    node TEXT NOT NULL,
    service TEXT NOT NULL,
    window_seconds INTEGER NOT NULL,
    newest INTEGER NOT NULL,
    logged_seconds INTEGER NOT NULL,
    UNIQUE ("group", node, service)
);

-- The highest sequence kept from each state directory.
CREATE TABLE watermarks (
    node TEXT,
    instance TEXT,
    sequence INTEGER NOT NULL,
    arrived INTEGER NOT NULL,
    PRIMARY KEY (node, instance)
) WITHOUT ROWID;

-- Batches as they came, until compaction makes `windows` and `minutes` of them. They have a table
-- of their own so that deleting them frees whole pages.
CREATE TABLE batches (id INTEGER PRIMARY KEY, series INTEGER, first INTEGER, last INTEGER, arrived INTEGER, sealed BLOB);
CREATE INDEX batches_by_series ON batches (series);

CREATE TABLE windows (id INTEGER PRIMARY KEY, series INTEGER, first INTEGER, last INTEGER, arrived INTEGER, sealed BLOB);
CREATE INDEX windows_by_series ON windows (series, last);
CREATE INDEX windows_by_age ON windows (arrived);

CREATE TABLE minutes (id INTEGER PRIMARY KEY, series INTEGER, first INTEGER, last INTEGER, arrived INTEGER, sealed BLOB);
CREATE INDEX minutes_by_series ON minutes (series, last);
CREATE INDEX minutes_by_age ON minutes (arrived);
