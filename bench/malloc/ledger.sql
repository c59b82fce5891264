-- Fills and indexes a table in memory, then groups and sorts it.
CREATE TABLE entries AS
WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 120000)
SELECT n, printf('account %d', n * 7919 % 5003) AS account, hex(zeroblob(n % 60)) AS note
FROM counter;
CREATE INDEX by_account ON entries(account);
SELECT max(length(notes)) FROM (
    SELECT group_concat(replace(upper(note), '00', 'x') || n) AS notes FROM entries GROUP BY account);
