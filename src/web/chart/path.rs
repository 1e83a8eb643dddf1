//! From points to SVG path data.

use std::fmt::Write;

use super::Geometry;
use super::axis::Span;

pub const VIEW_BOX: &str = "0 0 2000 1000";
const WIDTH: f64 = 2000.0;
const HEIGHT: f64 = 1000.0;

/// Points closer than this, in units of the view box, are drawn as their extremes.
const COLUMN_WIDTH: f64 = 4.0;

/// A point of a band, or of a line if its two values are the same.
#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    pub low: f64,
    pub high: f64,
}

impl Point {
    pub fn on_line((x, y): (f64, f64)) -> Self {
        Self { x, low: y, high: y }
    }

    pub fn is_known(&self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }
}

/// The values that the view box covers.
pub struct Plane {
    pub x: Span,
    pub y: Span,
}

impl Plane {
    pub fn outline(&self, shape: Geometry, points: &[Point]) -> String {
        let mut path = String::new();
        let column = |point: &Point| (self.x.share(point.x) * WIDTH / COLUMN_WIDTH) as u32;
        let columns = points.chunk_by(|a, b| column(a) == column(b));
        let columns: Vec<_> = columns.map(extremes).collect();
        for run in columns.split(Option::is_none).filter(|run| !run.is_empty()) {
            let run = run.iter().flatten();
            if shape == Geometry::Band {
                let top = run.clone().map(|(_, high)| (high.x, high.high));
                let bottom = run.rev().map(|(low, _)| (low.x, low.low));
                self.trace(&mut path, top.chain(bottom), false);
            } else {
                let ordered = run.flat_map(|&(a, b)| if a.x <= b.x { [a, b] } else { [b, a] });
                let corners = ordered.map(|point| (point.x, point.low));
                self.trace(&mut path, corners, shape == Geometry::Steps);
            }
        }
        path
    }

    fn trace(&self, path: &mut String, corners: impl Iterator<Item = (f64, f64)>, steps: bool) {
        let mut previous = None;
        for (x, y) in corners {
            let x = (self.x.share(x) * WIDTH).round();
            let y = ((1.0 - self.y.share(y)) * HEIGHT).round();
            let written = match previous.replace((x, y)) {
                // The empty segment shows a lone point as a dot.
                None => write!(path, "M{x} {y}h0"),
                Some(same) if same == (x, y) => Ok(()),
                Some(_) if steps => write!(path, "H{x}V{y}"),
                Some(_) => write!(path, "L{x} {y}"),
            };
            written.expect("a string takes any text");
        }
    }
}

/// The lowest and the highest of the known points.
fn extremes(column: &[Point]) -> Option<(Point, Point)> {
    let known = || column.iter().copied().filter(Point::is_known);
    let lowest = known().min_by(|a, b| a.low.total_cmp(&b.low));
    lowest.zip(known().max_by(|a, b| a.high.total_cmp(&b.high)))
}
