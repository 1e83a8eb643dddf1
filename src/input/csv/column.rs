//! Which columns make the value, and which tell series apart.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::number::is_number;
use super::table::{CsvHead, TimeColumn, quoted, shell_word, simplified};
use super::time::is_date;

/// Beside one of these, sysstat's column `CPU` is the processor's number.
const SYSSTAT_SHARES: [&str; 6] = ["%idle", "%user", "%usr", "%system", "%sys", "%cpu"];
/// The time in which a processor did no work for this machine.
const SYSSTAT_IDLE: [&str; 3] = ["%idle", "%iowait", "%steal"];
/// How sysstat numbers the mean of all processors.
pub const ALL_PROCESSORS: [&str; 2] = ["-1", "all"];
/// Columns of these names tell series apart even though they hold numbers.
const NUMBERED_LABELS: [&str; 10] = [
    "cpu", "core", "table", "id", "node", "host", "instance", "pid", "code", "status",
];
const NAMES_SHOWN: usize = 40;

/// A constant plus some columns, each added or subtracted.
#[derive(Clone, Debug)]
pub struct ValueColumns {
    pub name: String,
    pub base: f64,
    /// Each column's index and sign. Never empty.
    pub parts: Vec<(usize, f64)>,
}

/// The columns other than the time.
pub struct OtherColumns<'a> {
    table: &'a CsvHead,
    indices: Vec<usize>,
}

impl<'a> OtherColumns<'a> {
    pub fn new(table: &'a CsvHead, time: Option<&TimeColumn>) -> Self {
        let is_other = |&index: &usize| time.is_none_or(|time| time.index != index);
        let indices = (0..table.names.len()).filter(is_other).collect();
        Self { table, indices }
    }

    fn only(&self, test: impl Fn(usize, &str) -> bool) -> Option<usize> {
        let indices = self.indices.iter().copied();
        let mut found = indices.filter(|&index| test(index, &self.table.names[index]));
        found.next().filter(|_| found.next().is_none())
    }

    fn exactly(&self, wanted: &str) -> Option<usize> {
        self.only(|_, name| name == wanted)
            .or_else(|| self.only(|_, name| name.eq_ignore_ascii_case(wanted.trim())))
    }

    /// In any letter case, and with any punctuation.
    pub fn named(&self, wanted: &str) -> Option<usize> {
        self.exactly(wanted)
            .or_else(|| self.only(|_, name| simplified(name) == simplified(wanted)))
    }

    pub fn names(&self) -> String {
        let indices = self.indices.iter().take(NAMES_SHOWN);
        Vec::from_iter(indices.map(|&index| quoted(&self.table.names[index]))).join(", ")
    }

    /// sysstat's column of processor numbers.
    pub fn processor(&self) -> Option<usize> {
        let is_sysstat = SYSSTAT_SHARES.iter().any(|s| self.exactly(s).is_some());
        let is_id = |cell: &str| cell == "all" || cell.parse::<i16>().is_ok();
        self.exactly("CPU")
            .filter(|&index| is_sysstat && self.table.is_mostly(index, is_id))
    }

    /// `wanted` is a name, or a sum such as `user+system`, `-writes` or `100-idle`.
    pub fn value(&self, wanted: Option<&str>) -> Result<ValueColumns> {
        let found = match wanted {
            Some(wanted) => (self.exactly(wanted).map(|index| self.plain(index)))
                .or_else(|| self.sum(wanted))
                .or_else(|| self.named(wanted).map(|index| self.plain(index))),
            None => self.sysstat_busy().or_else(|| self.likeliest()),
        };
        let names = self.names();
        match (found, wanted) {
            (Some(found), None) if is_idle_share(&found) => bail!(
                "{} is the time left over: --column {} gives the load, and --column {} takes it as it is",
                quoted(&found.name),
                shell_word(&format!("100-{}", found.name)),
                shell_word(&found.name)
            ),
            (Some(found), _) => Ok(found),
            _ if self.indices.is_empty() => bail!("it has times but no column of values"),
            (None, Some(wanted)) => {
                bail!("it has no single column {wanted:?}; its columns are {names}")
            }
            (None, None) => {
                bail!("choose one of its columns, or add up parts as A+B, with --column: {names}")
            }
        }
    }

    fn plain(&self, index: usize) -> ValueColumns {
        ValueColumns {
            name: self.table.names[index].clone(),
            base: 0.0,
            parts: vec![(index, 1.0)],
        }
    }

    fn sum(&self, wanted: &str) -> Option<ValueColumns> {
        let (base, terms) = match wanted.strip_prefix("100") {
            Some(rest) if rest.trim_start().starts_with('-') => (100.0, rest),
            _ => (0.0, wanted),
        };
        let part = |term: &str| match term.trim().strip_prefix('-') {
            Some(name) => Some((self.named(name)?, -1.0)),
            None => Some((self.named(term.trim())?, 1.0)),
        };
        let parts: Vec<_> = terms.split('+').map(part).collect::<Option<_>>()?;
        Some(match parts[..] {
            [(index, 1.0)] => self.plain(index),
            _ => ValueColumns {
                name: wanted.into(),
                base,
                parts,
            },
        })
    }

    /// sar and mpstat give the parts of the time, and no total.
    fn sysstat_busy(&self) -> Option<ValueColumns> {
        self.exactly("%idle")?;
        self.exactly("%user").or_else(|| self.exactly("%usr"))?;
        let idle = SYSSTAT_IDLE.iter().filter_map(|name| self.exactly(name));
        Some(ValueColumns {
            name: "%busy".into(),
            base: 100.0,
            parts: idle.map(|index| (index, -1.0)).collect(),
        })
    }

    fn likeliest(&self) -> Option<ValueColumns> {
        let processor = self.processor();
        let is_numeric = |index| Some(index) != processor && self.table.is_mostly(index, is_number);
        let is_cpu = |index, name: &str| is_numeric(index) && simplified(name).contains("cpu");
        // A column of words named `cpu` says which processor, as Telegraf's does.
        let is_label = |index| Some(index) == processor || self.is_words(index);
        let found = (self.named("cpu").filter(|&index| !is_label(index)))
            .or_else(|| self.only(|index, _| is_numeric(index)))
            .or_else(|| self.only(|index, name| is_cpu(index, name) && is_percent(name)))
            .or_else(|| self.only(is_cpu))
            .or_else(|| self.named("value"))
            .or_else(|| self.only(|index, _| Some(index) != processor));
        found.map(|index| self.plain(index))
    }

    fn is_words(&self, index: usize) -> bool {
        let mut cells = self.table.cells(index).peekable();
        cells.peek().is_some() && cells.all(|cell| !is_number(cell) && !is_date(cell))
    }

    /// The columns whose cells may say which series a row belongs to.
    pub fn labels(&self, value: &ValueColumns) -> Vec<usize> {
        let is_label = |&index: &usize| {
            let name = simplified(&self.table.names[index]);
            let is_numbered = NUMBERED_LABELS.contains(&name.as_str())
                && self
                    .table
                    .is_mostly(index, |cell| cell.parse::<i64>().is_ok());
            // Notes and row numbers differ in every row.
            let repeats = || {
                let cells = || self.table.cells(index);
                HashSet::<&str>::from_iter(cells()).len() * 2 <= cells().count()
            };
            (is_numbered || self.is_words(index) || Some(index) == self.processor()) && repeats()
        };
        let is_value = |index: &usize| value.parts.iter().any(|part| part.0 == *index);
        let others = self.indices.iter().copied();
        others
            .filter(|index| !is_value(index))
            .filter(is_label)
            .collect()
    }
}

fn is_idle_share(value: &ValueColumns) -> bool {
    let name = simplified(&value.name);
    name.contains("idle") && (is_percent(&value.name) || name.contains("cpu"))
}

pub fn is_percent(name: &str) -> bool {
    let name = name.to_lowercase();
    ["%", "percent", "pct"]
        .iter()
        .any(|word| name.contains(word))
}
