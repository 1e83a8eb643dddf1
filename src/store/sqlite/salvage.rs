//! Copying the rows that can still be read out of a damaged SQLite file.
//!
//! A scan stops at the first bad page. Rows beyond it are reached from the other end, and those
//! between two bad pages by seeking to rowids ever further into the gap.

use rusqlite::{Connection, Params, Result, Statement, params_from_iter};

/// Fills each table of `sound` from the one of its name, and returns those that have lost rows.
pub fn copy_tables(damaged: &Connection, sound: &Connection) -> Result<Vec<String>> {
    // The counters of AUTOINCREMENT come first, since inserting a row would add a second one.
    let sql =
        "SELECT name, wr FROM pragma_table_list WHERE schema = 'main' AND name != 'sqlite_schema'
               ORDER BY name != 'sqlite_sequence', name";
    let tables: Vec<(String, bool)> = sound
        .prepare(sql)?
        .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<_>>()?;
    let mut lost = Vec::new();
    for (table, lacks_rowid) in tables {
        let columns = sound
            .prepare(&format!("SELECT * FROM {table}"))?
            .column_count();
        let places = vec!["?"; columns].join(", ");
        let mut copy = TableCopy {
            damaged,
            insert: sound.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({places})"))?,
            table: &table,
            has_met_damage: false,
        };
        match lacks_rowid {
            true => copy.by_key(sound)?,
            false => copy.by_rowid()?,
        }
        if copy.has_met_damage {
            lost.push(table.clone());
        }
    }
    Ok(lost)
}

struct TableCopy<'a> {
    damaged: &'a Connection,
    insert: Statement<'a>,
    table: &'a str,
    has_met_damage: bool,
}

impl TableCopy<'_> {
    fn by_key(&mut self, sound: &Connection) -> Result<()> {
        let table = self.table;
        let sql = r#"SELECT group_concat('"' || name || '" DESC', ', ' ORDER BY pk)
                     FROM pragma_table_info(?) WHERE pk > 0"#;
        let backwards: String = sound.query_one(sql, [table], |row| row.get(0))?;
        let select = format!("SELECT 0, * FROM {table} NOT INDEXED");
        if !self.scan(&select, [], |_| ())? {
            self.scan(&format!("{select} ORDER BY {backwards}"), [], |_| ())?;
        }
        Ok(())
    }

    fn by_rowid(&mut self) -> Result<()> {
        let mut gaps = Vec::from_iter(self.narrow((0, i64::MAX))?);
        while let Some((mut start, end)) = gaps.pop() {
            let mut width = 1_i64;
            loop {
                let piece = (start, start.saturating_add(width - 1).min(end));
                // A piece with both ends in bad pages is given up.
                gaps.extend(self.narrow(piece)?.filter(|rest| *rest != piece));
                if piece.1 == end {
                    break;
                }
                (start, width) = (piece.1 + 1, width.saturating_mul(2));
            }
        }
        Ok(())
    }

    /// Copies from both ends of a range of rowids, and returns what is left between bad pages.
    fn narrow(&mut self, (mut first, mut last): (i64, i64)) -> Result<Option<(i64, i64)>> {
        let table = self.table;
        let sql = format!(
            "SELECT rowid, * FROM {table} NOT INDEXED WHERE rowid BETWEEN ? AND ? ORDER BY rowid"
        );
        let range = [first, last];
        if self.scan(&sql, range, |id| first = first.max(id.saturating_add(1)))? {
            return Ok(None);
        }
        let (sql, range) = (format!("{sql} DESC"), [first, last]);
        if self.scan(&sql, range, |id| last = last.min(id.saturating_sub(1)))? {
            return Ok(None);
        }
        Ok((first <= last).then_some((first, last)))
    }

    /// Copies a query's rows, less their first column, which `passed` is told. Returns whether it
    /// came to the end. Only a failure to write is an error.
    fn scan(
        &mut self,
        sql: &str,
        parameters: impl Params,
        mut passed: impl FnMut(i64),
    ) -> Result<bool> {
        let Ok(mut select) = self.damaged.prepare_cached(sql) else {
            self.has_met_damage = true;
            return Ok(false);
        };
        let columns = select.column_count();
        let mut rows = select.query(parameters)?;
        loop {
            let row = match rows.next() {
                Ok(Some(row)) => row,
                Ok(None) => return Ok(true),
                Err(_) => break,
            };
            let values = (1..columns).map(|column| row.get_ref(column));
            let values = values.collect::<Result<Vec<_>>>()?;
            self.insert.execute(params_from_iter(values))?;
            passed(row.get(0)?);
        }
        self.has_met_damage = true;
        Ok(false)
    }
}
