//! Measures of the path that a hidden state takes through the layers. An undefined measure is `None`.

use super::vector::{angle, distance};

/// The points of a path, in order. All points have the same dimension.
pub type Path<'a> = [&'a [f64]];

/// The distance from the first point to the last, by which the other measures are scaled.
pub fn chord(path: &Path) -> Option<f64> {
    Some(distance(path.first()?, path.last()?))
}

fn scale(path: &Path) -> Option<f64> {
    chord(path).filter(|&chord| chord > 0.0)
}

/// The summed norms of the path's first differences.
pub fn length(path: &Path) -> Option<f64> {
    path.first().map(|_| path.windows(2).fold(0.0, |sum, pair| sum + distance(pair[0], pair[1])))
}

/// The path's [`length`], divided by the [`chord`].
pub fn momentum(path: &Path) -> Option<f64> {
    Some(length(path)? / scale(path)?)
}

/// The mean cosine between each move and the move from the first point to the last.
pub fn alignment(path: &Path) -> Option<f64> {
    let from = |start: &[f64], end: &[f64]| Vec::from_iter(start.iter().zip(end).map(|(a, b)| b - a));
    let whole = from(path.first()?, path.get(1..)?.last()?);
    let cosines = path.windows(2).map(|pair| angle(&from(pair[0], pair[1]), &whole).map(f64::cos));
    Some(cosines.sum::<Option<f64>>()? / (path.len() - 1) as f64)
}

/// The summed norms of the path's second differences, divided by the [`chord`].
pub fn curvature(path: &Path) -> Option<f64> {
    let bend = |points: &Path| {
        let triples = points[0].iter().zip(points[1]).zip(points[2]);
        triples.map(|((a, b), c)| (c - 2.0 * b + a).powi(2)).sum::<f64>().sqrt()
    };
    Some(path.windows(3).map(bend).fold(0.0, |sum, bend| sum + bend) / scale(path)?)
}

/// The distance and the angle between each two consecutive points, divided by the distance and the angle
/// between the path's first and last points.
fn moves(path: &Path) -> Option<Vec<(f64, f64)>> {
    let chord = scale(path)?;
    let turn = angle(path.first()?, path.last()?).filter(|&turn| turn > 0.0)?;
    path.windows(2)
        .map(|pair| Some((distance(pair[0], pair[1]) / chord, angle(pair[0], pair[1])? / turn)))
        .collect()
}

/// Chain-of-Embedding's real score (CoE-R): the mean relative length minus the mean relative angle.
pub fn coe_real(path: &Path) -> Option<f64> {
    let moves = moves(path)?;
    Some(moves.iter().map(|(length, turn)| length - turn).sum::<f64>() / moves.len() as f64)
}

/// Chain-of-Embedding's complex score (CoE-C): the modulus of the mean move, where each move is a complex
/// number with its relative length as modulus and its relative angle as argument.
pub fn coe_complex(path: &Path) -> Option<f64> {
    let moves = moves(path)?;
    let real: f64 = moves.iter().map(|(length, turn)| length * turn.cos()).sum();
    let imaginary: f64 = moves.iter().map(|(length, turn)| length * turn.sin()).sum();
    Some(real.hypot(imaginary) / moves.len() as f64)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    #[test]
    fn a_corner_worked_by_hand() {
        let path: &Path = &[&[3.0, 0.0], &[3.0, 4.0], &[0.0, 4.0]];
        assert_eq!(momentum(path), Some(7.0 / 5.0));
        assert_eq!(curvature(path), Some(1.0));
        // The two turns add up to the whole turn, so their relative angles average 1/2.
        assert!((coe_real(path).unwrap() - 0.2).abs() < 1e-12);
    }

    #[test]
    fn even_points_on_a_line_have_momentum_one_and_no_curvature() {
        let path: &Path = &[&[1.0, 1.0], &[4.0, 5.0], &[7.0, 9.0], &[10.0, 13.0]];
        assert_eq!((momentum(path), curvature(path)), (Some(1.0), Some(0.0)));
    }

    #[test]
    fn a_closed_path_has_no_score() {
        let path: &Path = &[&[1.0, 2.0], &[5.0, 0.0], &[1.0, 2.0]];
        for measure in [momentum, curvature, coe_real, coe_complex] {
            assert_eq!(measure(path), None);
            assert_eq!(measure(&[]), None);
        }
    }

    #[test]
    fn scaling_changes_nothing_and_momentum_is_at_least_one() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..200 {
            let width = rng.random_range(2..20);
            let points: Vec<f64> =
                (0..width * rng.random_range(2..9)).map(|_| rng.random_range(-5.0..5.0)).collect();
            let scaled: Vec<f64> = points.iter().map(|x| x * 37.5).collect();
            let path: Vec<&[f64]> = points.chunks(width).collect();
            let scaled: Vec<&[f64]> = scaled.chunks(width).collect();
            assert!(momentum(&path).unwrap() >= 1.0);
            for measure in [momentum, curvature, coe_real, coe_complex] {
                assert!((measure(&path).unwrap() - measure(&scaled).unwrap()).abs() < 1e-6);
            }
        }
    }
}
