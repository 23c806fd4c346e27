-- A journal of format 1, with one change of each kind. Every later release must open it whole,
-- so this directory never changes. A new format gets a directory of its own.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
CREATE TABLE facts (key TEXT PRIMARY KEY, value);
CREATE TABLE changes (number INTEGER PRIMARY KEY, kind, flags, path, source,
    mode, mtime, mtime_ns, subject, victim, made_at, batch, work, error, cause,
    layer, keep, size, checksum, ranges);
CREATE TABLE bases (key INTEGER PRIMARY KEY, tainted, inode, size,
    mtime, mtime_ns, ctime, ctime_ns, device, mode, links, access);
CREATE TABLE aliases (file INTEGER PRIMARY KEY, shown);

INSERT INTO facts VALUES ('numbers', 4100),
    ('sandbox', CAST('box' AS BLOB)), ('directory', CAST('/workspace' AS BLOB)),
    ('mountpoint', CAST('/mnt/box' AS BLOB)), ('id', CAST('x1' AS BLOB)),
    ('fingerprint', CAST('2 1700000000.000000000 box' AS BLOB)),
    ('work', CAST('/tmp/work' AS BLOB));
INSERT INTO aliases VALUES (101, 4503599627370497);
INSERT INTO bases VALUES
    (2, 0, 101, 3, 1000, 1, 2000, 2, 0, 33188, 1, 8),
    (5, 1, 102, 3, 1000, 0, 0, 0, 7, 33188, 2, 6),
    (19, 0, 103, 3, 1000, 0, 2000, 0, 0, 33188, 1, 8),
    (21, 0, 104, 4096, 1000, 0, 2000, 0, 0, 16877, 2, 8);
INSERT INTO changes VALUES
    (1, 0, 1, CAST('./a' AS BLOB), NULL, 33184, 1700000000, 123456789, 2, 2, 1700000001,
        30, CAST('/tmp/work' AS BLOB), 0, NULL, 3, 0, 6, 8171893093821303037, CAST('0 6 ' AS BLOB)),
    (4, 1, 96, CAST('./b' AS BLOB), NULL, 33188, 1700000000, 0, 5, 0, 1700000001,
        0, NULL, 13, CAST('Permission denied' AS BLOB),
        6, 3, 20, 770584380731837077, CAST('3 7 10 13 ' AS BLOB)),
    (7, 3, 0, CAST('./e' AS BLOB), NULL, 16877, 1700000000, 0, 8, 0, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL),
    (9, 2, 1026, CAST('./e' AS BLOB), NULL, 16877, -2, 5, 8, 0, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL),
    (10, 4, 0, X'2E2F652FFF', CAST('../a' AS BLOB), 41471, 1700000000, 0, 11, 0, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL),
    (12, 5, 0, CAST('./p' AS BLOB), NULL, 4516, 1700000000, 0, 13, 0, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL),
    (14, 6, 0, CAST('./c' AS BLOB), CAST('./a' AS BLOB), 33184, 1700000000, 0, 2, 0, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL),
    (15, 7, 0, CAST('./e/c' AS BLOB), CAST('./c' AS BLOB), 33184, 1700000000, 0, 2, 0, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL),
    (16, 8, 128, CAST('./.islofs-0123456789abcdef' AS BLOB), NULL, 0, 0, 0, 0, 0, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL),
    (18, 8, 0, CAST('./d/x' AS BLOB), NULL, 0, 0, 0, 0, 19, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL),
    (20, 9, 0, CAST('./d' AS BLOB), NULL, 0, 0, 0, 0, 21, 1700000001,
        0, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL);
