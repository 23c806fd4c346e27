-- A journal of format 3, with two changes that were made under a lock. Every later release must
-- open it whole, so this directory never changes.
PRAGMA journal_mode = WAL;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE facts (key TEXT PRIMARY KEY, value);
INSERT INTO facts VALUES('numbers',4100);
CREATE TABLE changes (number INTEGER PRIMARY KEY, kind, flags, path, source, mode, mtime, mtime_ns, subject, victim, made_at, batch, work, error, cause, layer, keep, size, checksum, ranges, arrived DEFAULT 0, sum);
INSERT INTO changes VALUES(2,0,0,X'2e2f612d6a6f75726e616c',NULL,33188,1798899809,993217074,3,0,1798899809,0,NULL,0,NULL,4,0,5,-65645427909643867,X'30203520',0,'200e57c7ea9a');
INSERT INTO changes VALUES(5,1,4,X'2e2f61',NULL,33188,1798899809,993414714,6,0,1798899809,0,NULL,0,NULL,7,3,7,6843925344405954579,X'33203720',0,'2c85ba4a4a58');
INSERT INTO changes VALUES(8,0,0,X'2e2f66726565',NULL,33188,1798899809,993576978,9,0,1798899809,0,NULL,0,NULL,10,0,6,8171893093821303037,X'30203620',0,'23fa5d89938e');
CREATE TABLE bases (key INTEGER PRIMARY KEY, tainted, inode, size, mtime, mtime_ns, ctime, ctime_ns, device, mode, links, access, target, digest DEFAULT '');
INSERT INTO bases VALUES(6,0,177670,3,1000,0,1000,0,0,33188,1,8,NULL,X'');
CREATE TABLE aliases (file INTEGER PRIMARY KEY, shown);
CREATE TABLE spent (layer INTEGER PRIMARY KEY);
CREATE TABLE locks (token INTEGER PRIMARY KEY, is_flock, mode, path, file_mode, device, inode, size, mtime, mtime_ns);
INSERT INTO locks VALUES(1,0,2,X'2e2f61',33188,0,177670,3,1000,0);
CREATE TABLE locked (number INTEGER, token INTEGER, PRIMARY KEY (number, token));
INSERT INTO locked VALUES(2,1);
INSERT INTO locked VALUES(5,1);
CREATE TRIGGER spend AFTER DELETE ON changes WHEN old.layer IS NOT NULL BEGIN REPLACE INTO spent VALUES (old.layer); END;
COMMIT;
PRAGMA user_version = 3;
