-- One row: the time by which history last expired.
CREATE TABLE expiry (id INTEGER PRIMARY KEY CHECK (id = 1), time INTEGER NOT NULL);
