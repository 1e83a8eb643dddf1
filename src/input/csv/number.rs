//! Numbers as spreadsheets write them.

/// What tools write where they have no value.
const GAPS: [&str; 10] = [
    "",
    "-",
    "nan",
    "-nan",
    "na",
    "n/a",
    "#n/a",
    "null",
    "none",
    "undefined",
];

/// The units that Grafana writes after a value. Any other word makes the cell no number.
const UNITS: [&str; 17] = [
    "", "req/s", "reqps", "rps", "qps", "ops/s", "ops", "c/s", "io/s", "rd/s", "wr/s", "p/s", "B",
    "B/s", "b/s", "bps", "cores",
];
/// It scales each cell by itself, so that one column may hold `900 kB/s` and `1.2 MB/s`.
const PREFIXES: [(&str, f64); 13] = [
    ("", 1.0),
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("Mil", 1e6),
    ("G", 1e9),
    ("Bil", 1e9),
    ("T", 1e12),
    ("Tri", 1e12),
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
];
const DURATIONS: [(&str, f64); 4] = [("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// The mark that a column shows. Fails with a cell such as `1,234` if nothing else settles it.
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>) -> Result<Self, &'a str> {
        let (mut points, mut commas, mut doubtful) = (0, 0, None);
        for cell in cells {
            match (Self::Point.quantity(cell), Self::Comma.quantity(cell)) {
                (Some(_), None) => points += 1,
                (None, Some(_)) => commas += 1,
                (Some(_), Some(_)) if cell.contains(',') => doubtful = doubtful.or(Some(cell)),
                _ => {}
            }
        }
        match doubtful {
            Some(cell) if points + commas == 0 => Err(cell),
            _ if commas > points => Ok(Self::Comma),
            _ => Ok(Self::Point),
        }
    }

    /// A number that may have a unit, in that unit without its prefix.
    pub fn quantity(self, cell: &str) -> Option<f64> {
        let number = cell.trim_end_matches(|c: char| !c.is_ascii_digit());
        let unit = cell[number.len()..].trim_start();
        let prefixed = |&&(prefix, _): &&(&str, f64)| {
            let rest = unit.strip_prefix(prefix);
            rest.is_some_and(|rest| UNITS.contains(&rest.trim_start()))
        };
        let duration = || DURATIONS.iter().find(|duration| duration.0 == unit);
        match PREFIXES.iter().find(prefixed).or_else(duration) {
            Some((_, factor)) => Some(self.parse(number)? * factor),
            None => self.parse(cell),
        }
    }

    /// A finite number, which may group its thousands and end in `%`.
    pub fn parse(self, cell: &str) -> Option<f64> {
        let (decimal, group) = match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        };
        let cell = cell.trim_end_matches('%').trim_end();
        if self == Self::Point
            && let Ok(number) = cell.parse::<f64>()
        {
            return number.is_finite().then_some(number);
        }
        let (whole, fraction) = cell.split_once(decimal).unwrap_or((cell, ""));
        let groups: Vec<&str> = whole
            .split(|c: char| c == group || c == '\'' || c.is_whitespace())
            .collect();
        let leads = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
        if groups.len() > 1 && !(leads && groups[1..].iter().all(|digits| digits.len() == 3)) {
            return None;
        }
        let point = if fraction.is_empty() { "" } else { "." };
        let number = format!("{}{point}{fraction}", groups.concat()).parse::<f64>();
        number.ok().filter(|number| number.is_finite())
    }
}

pub fn is_number(cell: &str) -> bool {
    DecimalMark::Point.quantity(cell).is_some() || DecimalMark::Comma.quantity(cell).is_some()
}

pub fn is_gap(cell: &str) -> bool {
    GAPS.iter().any(|gap| cell.eq_ignore_ascii_case(gap))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(cells: &[&'static str]) -> Result<Vec<f64>, &'static str> {
        let mark = DecimalMark::of(cells.iter().copied())?;
        Ok(cells
            .iter()
            .map(|cell| mark.quantity(cell).unwrap())
            .collect())
    }

    #[test]
    fn a_column_settles_its_decimal_mark() {
        assert_eq!(column(&["1.234", "2"]), Ok(vec![1.234, 2.0]));
        assert_eq!(column(&["1,234", "0,125"]), Ok(vec![1.234, 0.125]));
        assert_eq!(column(&["1,234", "2.5"]), Ok(vec![1234.0, 2.5]));
        assert_eq!(column(&["1.234,5", "1.000"]), Ok(vec![1234.5, 1000.0]));
        assert_eq!(column(&["1\u{a0}234,5 %", "6,7E1"]), Ok(vec![1234.5, 67.0]));
        assert_eq!(column(&["7", "1,234"]), Err("1,234"));
    }

    #[test]
    fn a_unit_may_change_its_prefix_from_cell_to_cell() {
        assert_eq!(
            column(&["950 req/s", "1.5K req/s"]),
            Ok(vec![950.0, 1500.0])
        );
        assert_eq!(column(&["900 kB/s", "1,5 MB/s"]), Ok(vec![9e5, 1.5e6]));
        assert_eq!(column(&["2 KiB", "1.5 Mil"]), Ok(vec![2048.0, 1.5e6]));
        assert_eq!(column(&["250 ms", "1.5 s"]), Ok(vec![0.25, 1.5]));
    }

    #[test]
    fn words_and_dates_are_not_numbers() {
        for cell in [
            "",
            "%",
            "inf",
            "NaN",
            "1e999",
            "15.01.2026",
            "1,2,3",
            "about 5",
            "5 servers",
        ] {
            assert!(!is_number(cell), "{cell}");
        }
    }
}
