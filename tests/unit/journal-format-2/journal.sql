-- A journal of format 2, with what that format added. Every later release must open it whole,
-- so this directory never changes.
PRAGMA journal_mode = WAL;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE facts (key TEXT PRIMARY KEY, value);
INSERT INTO facts VALUES('numbers',4099);
INSERT INTO facts VALUES('sent',4);
CREATE TABLE changes (number INTEGER PRIMARY KEY, kind, flags, path, source, mode, mtime, mtime_ns, subject, victim, made_at, batch, work, error, cause, layer, keep, size, checksum, ranges, arrived DEFAULT 0, sum);
INSERT INTO changes VALUES(1,1,4,X'2e2f6c6f67',NULL,33188,1798758287,713720734,2,0,1798758287,0,NULL,28,X'4e6f207370616365206c656674206f6e20646576696365',3,3,7,2895424815589474575,X'33203720',2,'1c24785ff4c5');
INSERT INTO changes VALUES(5,7,0,X'2e2f6d',X'2e2f6c',41471,1000,0,6,0,1798758287,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,'b16ddb8d8397');
INSERT INTO changes VALUES(7,0,0,X'2e2f6e6577',NULL,33188,1798758287,714767356,8,0,1798758287,0,NULL,0,NULL,9,0,6,8171893093821303037,X'30203620',0,'a84fd34d6208');
CREATE TABLE bases (key INTEGER PRIMARY KEY, tainted, inode, size, mtime, mtime_ns, ctime, ctime_ns, device, mode, links, access, target, digest DEFAULT '');
INSERT INTO bases VALUES(2,0,193498375,3,1000,0,1000,0,0,33188,1,8,NULL,X'303132333435363738396162');
INSERT INTO bases VALUES(6,0,177681,3,1000,0,1000,0,0,41471,1,8,X'6c6f67',X'');
CREATE TABLE aliases (file INTEGER PRIMARY KEY, shown);
CREATE TABLE spent (layer INTEGER PRIMARY KEY);
CREATE TRIGGER spend AFTER DELETE ON changes WHEN old.layer IS NOT NULL BEGIN REPLACE INTO spent VALUES (old.layer); END;
COMMIT;
PRAGMA user_version = 2;
