//! Plots a curve in a few lines of a terminal.

const COLUMNS: usize = 60;
const ROWS: usize = 6;
/// Block characters that fill from zero to eight eighths of a cell.
const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The lines of a plot of points that are evenly spaced in x; none for fewer than two.
/// A column that stands for several points shows the highest.
pub fn curve(title: &str, points: &[(f64, f64)]) -> Vec<String> {
    let [(first, _), .., (last, _)] = points else { return Vec::new() };
    let (low, high) =
        points.iter().fold((f64::MAX, f64::MIN), |(low, high), &(_, y)| (low.min(y), high.max(y)));
    let eighths = |column: usize| {
        let start = column * points.len() / COLUMNS;
        let own = &points[start..((column + 1) * points.len() / COLUMNS).max(start + 1)];
        let top = own.iter().map(|point| point.1).fold(low, f64::max);
        1 + if high > low { ((top - low) / (high - low) * (8 * ROWS - 1) as f64).round() as usize } else { 0 }
    };
    let mut lines = vec![title.to_owned()];
    for row in (0..if high > low { ROWS } else { 1 }).rev() {
        let label =
            [(0, low), (ROWS - 1, high)].iter().find(|end| end.0 == row).map(|end| format!("{:.3}", end.1));
        let cells: String =
            (0..COLUMNS).map(|column| BLOCKS[eighths(column).saturating_sub(8 * row).min(8)]).collect();
        lines.push(format!("{:>5} │{}", label.unwrap_or_default(), cells.trim_end()));
    }
    lines.push(format!("       {first:<30}{last:>30}"));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_fills_its_columns_and_the_lowest_point_shows() {
        let lines = curve("t", &[(0.0, 0.5), (1.0, 0.75), (2.0, 0.625)]);
        let [gap, full, lowest] = [" ", "█", "▁"].map(|cell| cell.repeat(20));
        assert_eq!(lines[1], format!("0.750 │{gap}{full}"));
        assert_eq!(lines[3], format!("      │{gap}{full}{lowest}"));
        assert_eq!(lines[6], format!("0.500 │{lowest}{full}{full}"));
        assert_eq!(lines[7].split_whitespace().collect::<Vec<_>>(), ["0", "2"]);
        assert!(curve("t", &[(0.0, 0.5)]).is_empty());
    }
}
