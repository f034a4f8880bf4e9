//! A choice of layers, as the user writes it.

use std::str::FromStr;

use anyhow::{Result, bail};

/// A selection of layers, as inclusive ranges `(first, last, step)`. A negative number counts from the end.
#[derive(Clone, Debug)]
pub struct Layers(Vec<(i64, i64, usize)>);

impl FromStr for Layers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let layer = |word: &str| {
            if word.trim() == "last" { Some(-1) } else { word.trim().parse::<i32>().ok().map(i64::from) }
        };
        let run = |item: &str| match item.trim().split(':').collect::<Vec<_>>()[..] {
            ["all"] => Some((0, -1, 1)),
            [one] => match layer(one) {
                Some(layer) => Some((layer, layer, 1)),
                None => one.split_once('-').and_then(|(first, last)| Some((layer(first)?, layer(last)?, 1))),
            },
            [first, last] => Some((layer(first)?, layer(last)?, 1)),
            [first, last, step] => {
                Some((layer(first)?, layer(last)?, step.parse().ok().filter(|&step| step > 0)?))
            }
            _ => None,
        };
        let runs: Option<Vec<_>> = text.split(',').map(run).collect();
        runs.map(Self).ok_or_else(|| "expected layers such as 0,10-12,last or 0:30:5".into())
    }
}

impl Layers {
    /// The selected layers of a model with `count` layers, sorted and without duplicates.
    pub fn resolve(&self, count: usize) -> Result<Vec<usize>> {
        let mut layers = self.as_listed(count)?;
        layers.sort_unstable();
        layers.dedup();
        Ok(layers)
    }

    /// The selected layers of a model with `count` layers, in the order in which the user wrote them.
    pub fn as_listed(&self, count: usize) -> Result<Vec<usize>> {
        let index = |layer: i64| match if layer < 0 { layer + count as i64 } else { layer } {
            index if (0..count as i64).contains(&index) => Ok(index as usize),
            _ => bail!("--layers names layer {layer}, but this model has layers 0 to {}", count - 1),
        };
        let mut layers = Vec::new();
        for &(first, last, step) in &self.0 {
            if index(first)? > index(last)? {
                bail!("--layers has a range from {first} down to {last}; write it the other way round");
            }
            layers.extend((index(first)?..=index(last)?).step_by(step));
        }
        Ok(layers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_ranges_and_the_last_layer() {
        let layers = |text: &str| text.parse::<Layers>().ok()?.resolve(11).ok();
        assert_eq!(layers("last, 0,2-3,-2"), Some(vec![0, 2, 3, 9, 10]));
        assert_eq!(layers("0:last:5"), Some(vec![0, 5, 10]));
        assert_eq!(["11", "3-1", "0:4:0", "", "x"].map(layers), [None, None, None, None, None]);
    }
}
