//! Charts as inline SVG, with no script and no inline style. `report::page::STYLE` colours them.
//!
//! Labels are placed by percentages and only the curves are stretched, so a chart fills any width
//! and its text keeps its size.

mod axis;
mod path;
mod unit;

use maud::{Markup, Render, html};

pub use self::axis::Axis;
use self::axis::{Span, Tick};
use self::path::{Plane, Point};
pub use self::unit::Unit;

/// A colour, by its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    /// What was observed.
    Ink,
    /// What tailcast says.
    Blue,
    Orange,
    Green,
    Purple,
    /// Trouble, or a limit.
    Red,
    /// A baseline.
    Grey,
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Ink => "ink",
            Self::Blue => "blue",
            Self::Orange => "orange",
            Self::Green => "green",
            Self::Purple => "purple",
            Self::Red => "red",
            Self::Grey => "grey",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Geometry {
    Band,
    Line,
    Dashed,
    Steps,
    Dotted,
}

impl Geometry {
    fn class(self) -> &'static str {
        match self {
            Self::Band => "band",
            Self::Dashed => "line dashed",
            Self::Line | Self::Steps | Self::Dotted => "line",
        }
    }
}

struct ChartLayer {
    name: String,
    tone: Tone,
    shape: Geometry,
    points: Vec<Point>,
}

/// Curves over one pair of axes, drawn in the order given. Put it in a template as `(chart)`.
///
/// Points are sorted by x, and may be any number: long curves are thinned and keep their extremes.
/// A NaN leaves a gap. A layer with an empty name stays out of the legend.
pub struct Chart {
    title: String,
    axis: Axis,
    unit: Unit,
    layers: Vec<ChartLayer>,
    levels: Vec<(String, Tone, f64)>,
    markers: Vec<(String, f64)>,
}

type Pair = (f64, f64);

impl Chart {
    pub fn new(title: &str, axis: Axis, unit: Unit) -> Self {
        Self {
            title: title.into(),
            axis,
            unit,
            layers: Vec::new(),
            levels: Vec::new(),
            markers: Vec::new(),
        }
    }

    pub fn line(self, name: &str, tone: Tone, points: impl IntoIterator<Item = Pair>) -> Self {
        self.curve(name, tone, Geometry::Line, points)
    }

    pub fn dashed(self, name: &str, tone: Tone, points: impl IntoIterator<Item = Pair>) -> Self {
        self.curve(name, tone, Geometry::Dashed, points)
    }

    /// A line that holds each value until the next.
    pub fn steps(self, name: &str, tone: Tone, points: impl IntoIterator<Item = Pair>) -> Self {
        self.curve(name, tone, Geometry::Steps, points)
    }

    /// A line through a few points, each with a dot that shows its value on hover.
    pub fn dotted(self, name: &str, tone: Tone, points: impl IntoIterator<Item = Pair>) -> Self {
        self.curve(name, tone, Geometry::Dotted, points)
    }

    /// The area between two curves, from `(x, low, high)`.
    pub fn band(
        self,
        name: &str,
        tone: Tone,
        points: impl IntoIterator<Item = (f64, f64, f64)>,
    ) -> Self {
        let points = points.into_iter();
        let points = points.map(|(x, low, high)| Point { x, low, high });
        self.layer(name, tone, Geometry::Band, points)
    }

    /// A dashed horizontal rule, such as a capacity.
    pub fn level(mut self, name: &str, tone: Tone, y: f64) -> Self {
        if y.is_finite() {
            self.levels.push((name.into(), tone, y));
        }
        self
    }

    /// A labelled vertical rule, such as "now".
    pub fn marker(mut self, name: &str, x: f64) -> Self {
        if x.is_finite() {
            self.markers.push((name.into(), x));
        }
        self
    }

    fn curve(
        self,
        name: &str,
        tone: Tone,
        shape: Geometry,
        points: impl IntoIterator<Item = Pair>,
    ) -> Self {
        self.layer(name, tone, shape, points.into_iter().map(Point::on_line))
    }

    fn layer(
        mut self,
        name: &str,
        tone: Tone,
        shape: Geometry,
        points: impl Iterator<Item = Point>,
    ) -> Self {
        self.layers.push(ChartLayer {
            name: name.into(),
            tone,
            shape,
            points: points.filter(|point| point.x.is_finite()).collect(),
        });
        self
    }

    fn legend(&self) -> Markup {
        let layers = self.layers.iter();
        let layers = layers.map(|layer| (&layer.name, layer.tone, layer.shape));
        let levels = self.levels.iter();
        let levels = levels.map(|(name, tone, _)| (name, *tone, Geometry::Dashed));
        html! {
            span.legend {
                @for (name, tone, shape) in layers.chain(levels).filter(|key| !key.0.is_empty()) {
                    span { i class={ (shape.class()) " " (tone.class()) } {} (name) }
                }
            }
        }
    }

    fn plot(&self) -> Option<Markup> {
        let points = || self.layers.iter().flat_map(|layer| &layer.points);
        let values = Span::around(points().flat_map(|point| [point.low, point.high]))?;
        let levels = self.levels.iter().map(|level| level.2);
        let values = Span::around(levels.chain([0.0, values.low, values.high]))?;
        let (y, y_ticks) = axis::vertical(values, self.unit);
        let xs = points().map(|point| point.x);
        let xs = xs.chain(self.markers.iter().map(|marker| marker.1));
        let (x, x_ticks) = self.axis.lay_out(Span::around(xs)?);
        let plane = Plane { x, y };
        Some(html! {
            svg.plot role="img" aria-label=(self.title) {
                (grid(&x_ticks, &y_ticks))
                svg viewBox=(path::VIEW_BOX) preserveAspectRatio="none" {
                    @for layer in &self.layers {
                        path class={ (layer.shape.class()) " " (layer.tone.class()) }
                            d=(plane.outline(layer.shape, &layer.points)) {}
                    }
                }
                (self.annotations(&plane))
            }
        })
    }

    fn annotations(&self, plane: &Plane) -> Markup {
        let across = |x| percent(plane.x.share(x));
        let down = |y| percent(1.0 - plane.y.share(y));
        html! {
            @for (_, tone, y) in &self.levels {
                line class={ "line dashed " (tone.class()) }
                    x1="0" x2="100%" y1=(down(*y)) y2=(down(*y)) {}
            }
            @for (name, x) in &self.markers {
                line.marker x1=(across(*x)) x2=(across(*x)) y1="0" y2="100%" {}
                text x=(across(*x)) y="-5" text-anchor="middle" { (name) }
            }
            @for layer in self.layers.iter().filter(|layer| layer.shape == Geometry::Dotted) {
                @for point in layer.points.iter().filter(|point| point.is_known()) {
                    circle class=(layer.tone.class()) cx=(across(point.x)) cy=(down(point.low)) r="3.5" {
                        title { (layer.name) ": " (self.unit.format(point.low)) }
                    }
                }
            }
        }
    }
}

impl Render for Chart {
    fn render(&self) -> Markup {
        html! {
            figure.chart {
                figcaption { b { (self.title) } (self.legend()) }
                @match self.plot() {
                    Some(plot) => { (plot) span.axis { (self.axis.caption()) } }
                    None => p.empty { "No data yet" },
                }
            }
        }
    }
}

fn grid(x_ticks: &[Tick], y_ticks: &[Tick]) -> Markup {
    html! {
        @for tick in y_ticks {
            @let y = percent(1.0 - tick.share);
            line.rule x1="0" x2="100%" y1=(y) y2=(y) {}
            text x="-8" y=(y) dy="4" text-anchor="end" { (tick.label) }
        }
        @for (index, tick) in x_ticks.iter().enumerate() {
            @let x = percent(tick.share);
            // Narrow charts hide every other label of a crowded axis.
            text.minor[x_ticks.len() > 4 && index % 2 == 1]
                x=(x) y="100%" dy="18" text-anchor="middle" { (tick.label) }
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// A small curve with no axes, from zero up to its highest value.
pub fn sparkline(tone: Tone, values: impl IntoIterator<Item = f64>) -> Markup {
    let indices = (0..).map(f64::from);
    let points: Vec<Point> = indices.zip(values).map(Point::on_line).collect();
    let x = Span::around(points.iter().map(|point| point.x));
    let y = Span::around(points.iter().map(|point| point.low).chain([0.0]));
    html! {
        svg.spark viewBox=(path::VIEW_BOX) preserveAspectRatio="none" aria-hidden="true" {
            @if let Some((x, y)) = x.zip(y) {
                path class={ "line " (tone.class()) } d=(Plane { x, y }.outline(Geometry::Line, &points)) {}
            }
        }
    }
}

/// A horizontal bar filled to a share from 0 to 1, for a table cell.
pub fn bar(tone: Tone, share: f64) -> Markup {
    let share = if share > 0.0 { share.min(1.0) } else { 0.0 };
    html! {
        svg.bar aria-hidden="true" {
            rect class=(tone.class()) width=(percent(share)) height="100%" rx="3" {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(points: impl IntoIterator<Item = Pair>) -> String {
        let chart = Chart::new("<b>load", Axis::Time, Unit::Plain);
        let chart = chart.line("<script>", Tone::Ink, points);
        chart.render().into_string()
    }

    #[test]
    fn names_stay_text() {
        let svg = drawn([(0.0, 1.0), (60.0, 2.0)]);
        assert!(svg.contains("&lt;script&gt;") && svg.contains("&lt;b&gt;load"));
        assert!(!svg.contains("<script>"));
    }

    #[test]
    fn a_long_curve_is_thinned_and_keeps_its_spike() {
        let height = |x| if x == 77_777 { 8.0 } else { 1.0 };
        let svg = drawn((0..200_000).map(|x| (f64::from(x), height(x))));
        assert!(svg.len() < 20_000, "{}", svg.len());
        assert!(svg.contains("L778 0L"), "{svg}");
    }

    #[test]
    fn odd_values_leave_no_odd_coordinates() {
        for y in [0.0, -3.0, 1e-320, f64::MAX, f64::MIN, f64::INFINITY] {
            for svg in [drawn([(y, y)]), drawn([(0.0, f64::NAN), (1.0, y)])] {
                assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
            }
        }
        assert!(drawn([]).contains("No data yet"));
    }
}
