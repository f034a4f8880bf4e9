//! Draws series as SVG, in colours for a white page. The report's style sheet replaces them in dark mode.

use std::ops::Range;

use anyhow::Result;
use plotters::prelude::*;

/// plotters rounds coordinates to integers, so charts are drawn with three units to a pixel.
const UNIT: i32 = 3;
const WIDTH: i32 = 440;
const PLOT_HEIGHT: i32 = 280;
const LEGEND_ROW: i32 = 18;
const INK: RGBColor = RGBColor(0x22, 0x22, 0x22);
const GRID: RGBColor = RGBColor(0xE4, 0xE4, 0xE4);
/// Okabe and Ito's colour-blind-safe palette, each colour with a dash pattern for printing in grey.
const STYLES: [(RGBColor, &str); 6] = [
    (RGBColor(0x00, 0x72, 0xB2), "none"),
    (RGBColor(0xD5, 0x5E, 0x00), "21 9"),
    (RGBColor(0x00, 0x9E, 0x73), "none"),
    (RGBColor(0xCC, 0x79, 0xA7), "6 6"),
    (RGBColor(0xE6, 0x9F, 0x00), "24 6 6 6"),
    (RGBColor(0x56, 0xB4, 0xE9), "12 6"),
];
/// Series with these names always get the first styles, so that they look the same in every figure.
const OUTCOMES: [&str; 3] = ["right", "wrong", "unlabelled"];

/// How a figure joins its points.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A line through the points.
    Line,
    /// A line in the unit square from its origin, beside the diagonal.
    Roc,
    /// A step function in the unit square: each y is held from the previous x to its own x.
    Stairs,
    /// A bar for each point.
    Bars,
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    /// Half a bar's width, or half a band's height.
    pub spread: Option<f64>,
}

pub struct Series {
    pub name: String,
    pub points: Vec<Point>,
}

pub struct Chart<'a> {
    pub series: Vec<Series>,
    pub axes: [&'a str; 2],
    pub shape: Shape,
}

/// An axis range that covers the values, with a margin of `spare` times their span. It is never empty.
fn extent(values: impl Iterator<Item = f64>, spare: f64) -> Range<f64> {
    let (low, high) =
        values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let (low, high) = (low.max(-1e300), high.min(1e300));
    let size = low.abs().max(high.abs());
    let margin = if high - low > size * 1e-9 { (high - low) * spare } else { (size * 0.05).max(0.05) };
    low - margin..high + margin
}

/// Formats a tick label with as many digits as are needed to tell the ticks in `range` apart.
fn tick(value: f64, range: &Range<f64>) -> String {
    let places = (2.0 - (range.end - range.start).log10().floor()) as i32;
    let rounded: f64 = format!("{value:.*}", places.clamp(0, 300) as usize).parse().unwrap_or(value);
    if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) {
        (rounded + 0.0).to_string()
    } else {
        format!("{rounded:e}")
    }
}

/// Shortens a name to fit the legend. The middle is cut, because names that begin alike differ at their ends.
fn abridged(name: &str) -> String {
    match &Vec::from_iter(name.chars())[..] {
        long if long.len() > 52 => long[..25].iter().chain(&['…']).chain(&long[long.len() - 26..]).collect(),
        _ => name.to_owned(),
    }
}

impl Chart<'_> {
    fn ranges(&self) -> [Range<f64>; 2] {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let ends =
            |middle: f64, point: &Point| [-1.0, 1.0].map(|side| middle + side * point.spread.unwrap_or(0.0));
        match self.shape {
            Shape::Roc | Shape::Stairs => [0.0..1.0, 0.0..1.01],
            Shape::Line => [
                extent(points().map(|point| point.x), 0.01),
                extent(points().flat_map(|point| ends(point.y, point)), 0.05),
            ],
            Shape::Bars => [
                extent(points().flat_map(|point| ends(point.x, point)), 0.01),
                0.0..extent(points().map(|point| point.y), 0.05).end,
            ],
        }
    }

    fn line(&self, points: &[Point]) -> Vec<(f64, f64)> {
        let plain = points.iter().map(|point| (point.x, point.y));
        match self.shape {
            Shape::Line => plain.collect(),
            Shape::Roc => [(0.0, 0.0)].into_iter().chain(plain).collect(),
            Shape::Stairs => {
                let before = [0.0].into_iter().chain(points.iter().map(|point| point.x));
                before.zip(plain).flat_map(|(before, (x, y))| [(before, y), (x, y)]).collect()
            }
            Shape::Bars => {
                let outline = |point: &Point| {
                    let [left, right] = [-1.0, 1.0].map(|side| point.x + side * point.spread.unwrap_or(0.0));
                    [(left, 0.0), (left, point.y), (right, point.y), (right, 0.0)]
                };
                points.iter().flat_map(outline).collect()
            }
        }
    }

    fn draw(&self, root: &DrawingArea<SVGBackend, plotters::coord::Shift>, columns: i32) -> Result<()> {
        let font = ("sans-serif", 15 * UNIT).into_font().color(&INK);
        let ((plot, legend), [x, y]) = (root.split_vertically(PLOT_HEIGHT * UNIT), self.ranges());
        let mut chart = ChartBuilder::on(&plot)
            .margin_top(8 * UNIT)
            .margin_right(16 * UNIT)
            .x_label_area_size(40 * UNIT)
            .y_label_area_size(62 * UNIT)
            .build_cartesian_2d(x.clone(), y.clone())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID.stroke_width(2))
            .axis_style(INK.stroke_width(2))
            .set_all_tick_mark_size(3 * UNIT)
            .x_labels(7)
            .y_labels(7)
            .x_label_formatter(&|&value| tick(value, &x))
            .y_label_formatter(&|&value| tick(value, &y))
            .label_style(font.clone())
            .x_desc(self.axes[0])
            .y_desc(self.axes[1])
            .draw()?;
        if self.shape == Shape::Roc {
            chart.draw_series([PathElement::new([(0.0, 0.0), (1.0, 1.0)], INK.mix(0.4).stroke_width(2))])?;
        }
        for (at, Series { name, points }) in (0..).zip(&self.series) {
            let place = OUTCOMES.iter().position(|outcome| outcome == name).unwrap_or(at as usize);
            let (colour, line) = (STYLES[place % STYLES.len()].0, self.line(points));
            let edge = |side: f64| {
                points.iter().filter_map(move |point| Some((point.x, point.y + side * point.spread?)))
            };
            let band = edge(1.0).chain(edge(-1.0).rev());
            let area = if self.shape == Shape::Bars { line.clone() } else { band.collect() };
            let stroke = colour.stroke_width(5);
            chart.draw_series([Polygon::new(area, colour.mix(0.22))])?;
            let dots = line.iter().filter(|_| self.shape == Shape::Line && line.len() <= 8);
            chart.draw_series(dots.map(|&point| Circle::new(point, 3 * UNIT, colour.filled())))?;
            chart.draw_series([PathElement::new(line, stroke)])?;
            let (left, top) = ((62 + at % columns * 180) * UNIT, (8 + at / columns * LEGEND_ROW) * UNIT);
            let middle = top + 5 * UNIT;
            legend.draw(&PathElement::new([(left, middle), (left + 22 * UNIT, middle)], stroke))?;
            legend.draw(&Text::new(abridged(name), (left + 28 * UNIT, top), font.clone()))?;
        }
        Ok(root.present()?)
    }

    /// Draws the chart as SVG. The chart must have at least one point.
    pub fn svg(&self) -> Result<String> {
        let columns = if self.series.iter().all(|series| series.name.chars().count() <= 25) { 2 } else { 1 };
        let height = PLOT_HEIGHT + 8 + LEGEND_ROW * self.series.len().div_ceil(columns) as i32;
        let (mut svg, size) = (String::new(), ((WIDTH * UNIT) as u32, (height * UNIT) as u32));
        self.draw(&SVGBackend::with_string(&mut svg, size).into_drawing_area(), columns as i32)?;
        // plotters can set neither a display size nor a dash pattern, so the SVG is patched as text. Quotes
        // in labels are escaped, so these patterns match only attributes.
        let sized = |(width, height): (i32, i32)| format!(r#"<svg width="{width}" height="{height}""#);
        svg = svg.replacen(&sized((WIDTH * UNIT, height * UNIT)), &sized((WIDTH, height)), 1);
        for (RGBColor(red, green, blue), dash) in STYLES {
            let stroke = format!(r##"stroke="#{red:02X}{green:02X}{blue:02X}""##);
            svg = svg
                .replace(&stroke, &format!(r#"{stroke} stroke-dasharray="{dash}" stroke-linejoin="round""#));
        }
        Ok(svg)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_have_the_digits_that_tell_them_apart() {
        assert_eq!(tick(0.300_000_000_000_000_04, &(0.0..1.0)), "0.3");
        assert_eq!(tick(-1e-17, &(-1.0..1.0)), "0");
        assert_eq!(tick(5.0025, &(5.0..5.01)), "5.0025");
        assert_eq!(tick(2e-5, &(0.0..1e-4)), "2e-5");
    }

    #[test]
    fn any_finite_values_can_be_drawn() {
        for values in [&[0.0][..], &[7.0, 7.0], &[-1e308, 1e308], &[1e-300, 2e-300], &[1e17, 1e17 + 64.0]] {
            let points = values.iter().map(|&value| Point { x: value, y: value, spread: None }).collect();
            let series = vec![Series { name: "</svg>".into(), points }];
            let svg = Chart { series, axes: ["x", "y"], shape: Shape::Line }.svg().unwrap();
            assert!(svg.starts_with(r#"<svg width="440""#));
            assert!(svg.contains("&lt;/svg&gt;") && svg.contains("<circle"));
        }
    }
}
